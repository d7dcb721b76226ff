// Numbers as people read them.

const NUMBER = /(-?\d[\d.,]*(?:e[-+]\d+)?)/;

function clamp(value, low, high) {
  return Math.max(low, Math.min(high, value));
}

function brief(value, digits = 4) {
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "∞");
  const rounded = Number(value.toPrecision(digits));
  const isOrdinary = rounded === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 1e7);
  return isOrdinary ? String(rounded) : rounded.toExponential();
}

// A value with the digits that tell it from another one `step` away.
function resolved(value, step) {
  const places = (number) => Math.floor(Math.log10(Math.abs(number)));
  if (Math.abs(value) < step / 2) return "0";
  return brief(value, clamp(places(value) - places(step) + 1, 1, 17));
}

// At most about `count` round values from `low` to `high`, each with its label.
function ticksBetween(low, high, count) {
  if (!(low < high)) return [];
  const wanted = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(wanted));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= 0.9 * wanted);
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  const values = Array.from({ length }, (_, i) => (first + i) * step);
  return values.map((value) => ({ value, label: resolved(value, step) }));
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// A line of text that may wrap anywhere but inside a number.
function lineOf(text) {
  const line = document.createElement("div");
  const parts = text.split(NUMBER);
  line.append(...parts.map((part, i) => (i % 2 ? element("span", part, "whole") : part)));
  return line;
}
