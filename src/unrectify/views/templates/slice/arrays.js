// Reads the arrays that views/page/arrays.py writes.

function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes.buffer;
}

function readFloats({ exponent, values }) {
  const factor = 2 ** exponent;
  return new Float64Array(new Float32Array(bytesOf(values))).map((value) => value * factor);
}

function readIntegers(base64) {
  return new Uint32Array(bytesOf(base64));
}

function readRuns(runs) {
  const values = readIntegers(runs.values);
  const ends = readIntegers(runs.ends);
  const result = new Uint32Array(ends.at(-1));
  values.forEach((value, run) => result.fill(value, run ? ends[run - 1] : 0, ends[run]));
  return result;
}
