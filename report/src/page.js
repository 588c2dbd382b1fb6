// A legend's entry switches its lines on and off, and picks them out while it is pointed at.
for (const box of document.querySelectorAll(".legend input")) {
  const figure = box.closest("figure");
  const lines = figure.querySelectorAll(`[data-series="${box.value}"]`);
  const pick = (picked) => {
    figure.classList.toggle("picking", picked);
    lines.forEach((line) => line.classList.toggle("picked", picked));
  };
  box.addEventListener("change", () => {
    lines.forEach((line) => line.classList.toggle("off", !box.checked));
    pick(false);
  });
  box.parentElement.addEventListener("mouseenter", () => pick(box.checked));
  box.parentElement.addEventListener("mouseleave", () => pick(false));
}

// Paper cannot be unfolded.
addEventListener("beforeprint", () => {
  document.querySelectorAll("#verdict details").forEach((details) => (details.open = true));
});
