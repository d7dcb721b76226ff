// The mouse and the fingers. The plain wheel and a one-finger swipe are left to scroll the page.

const DRAG_THRESHOLD = 4; // In pixels. A shorter move is part of a click.

function spotOfEvent(plot, { clientX, clientY }) {
  const box = plot.getBoundingClientRect();
  return [(clientX - box.left) / box.width, (clientY - box.top) / box.height];
}

function listenToMouse(plot, view) {
  let held = null; // The last event of a press.
  plot.addEventListener("pointerdown", (event) => (held = event.button === 0 ? event : null));
  plot.addEventListener("dragstart", (event) => event.preventDefault());
  plot.addEventListener("pointermove", (event) => {
    if (event.pointerType === "touch") return;
    if (!held || !event.buttons) {
      held = null;
      view.inspectSpot(spotOfEvent(plot, event));
      return;
    }
    const distance = Math.hypot(event.clientX - held.clientX, event.clientY - held.clientY);
    if (distance < DRAG_THRESHOLD && !plot.hasPointerCapture(event.pointerId)) return;
    plot.setPointerCapture(event.pointerId);
    view.glide(spotOfEvent(plot, held), spotOfEvent(plot, event));
    held = event;
  });
  // A tap ends in a click too. A link that is followed by the keyboard has no place.
  plot.addEventListener("click", (event) => {
    if (event.detail) view.inspectSpot(spotOfEvent(plot, event));
  });
}

// A pinch on a trackpad also arrives as the wheel with Ctrl.
function listenToWheel(plot, view) {
  function zoom(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const spot = spotOfEvent(plot, event);
    view.glide(spot, spot, Math.exp(clamp(-event.deltaY / 100, -0.5, 0.5)));
  }
  plot.addEventListener("wheel", zoom, { passive: false });
}

function listenToPinch(plot, view) {
  let last = null;

  function gripOf([a, b]) {
    const middle = { clientX: (a.clientX + b.clientX) / 2, clientY: (a.clientY + b.clientY) / 2 };
    const spread = Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    return { spot: spotOfEvent(plot, middle), spread: Math.max(1, spread) };
  }

  function follow(event) {
    const fingers = [...event.touches].filter((touch) => plot.contains(touch.target));
    // An event cannot be cancelled once the page has begun to scroll.
    const grip = fingers.length === 2 && event.cancelable ? gripOf(fingers) : null;
    if (grip) event.preventDefault();
    if (grip && last && event.type === "touchmove") {
      view.glide(last.spot, grip.spot, grip.spread / last.spread);
    }
    last = grip;
  }

  for (const type of ["touchstart", "touchmove"]) {
    plot.addEventListener(type, follow, { passive: false });
  }
}
