// The event time window picker. The server parses the input, so every API time format is accepted.

import { renderForm } from "../dialog.js";
import { h } from "../dom.js";
import { formatZonedTime } from "../format.js";
import { renderButton, renderIconButton } from "../ui.js";

/** @typedef {{from: string, to: string}} Window */

/** No event can be earlier. */
export const earliestDate = "1980-01-01";

/** @param {number} from @param {number} to @returns {Window} */
export const makeWindow = (from, to) => ({ from: formatZonedTime(Math.max(from, Date.parse(earliestDate))), to: formatZonedTime(to) });

/** @param {(window: Window) => unknown} onSelect */
export function createWindowPicker(onSelect) {
  const [fromInput, toInput] = [["from", "from: -90m"], ["to", "to: now"]].map(([name, placeholder]) => h("input", { name, placeholder, "aria-label": name, spellcheck: "false", autocomplete: "off" }));
  const presets = ["1h", "24h", "7d", "30d", "All"].map((label) => {
    const window = label === "All" ? { from: "", to: "" } : { from: `-${label}`, to: "now" };
    return { window, button: renderButton(label, () => onSelect(window)) };
  });
  /** The window that is three times as long as the displayed one. @type {Window | undefined} */
  let widerWindow;
  let isUnbounded = true;
  const widenButton = renderIconButton("widen", "Widen the window", () => widerWindow && onSelect(widerWindow));

  /** @param {number[]} bounds The bounds of the displayed periods, or empty. */
  function setBounds(bounds) {
    const [first, last] = [bounds[0], bounds[bounds.length - 1]];
    widerWindow = bounds.length && !isUnbounded ? makeWindow(2 * first - last, 2 * last - first) : undefined;
    widenButton.ariaDisabled = widerWindow ? null : "true";
  }

  return {
    element: h("div", "window", h("div", { class: "segmented", role: "group", "aria-label": "Window" }, presets.map(({ button }) => button)),
      renderForm("row", () => onSelect({ from: fromInput.value.trim(), to: toInput.value.trim() }), fromInput, toInput, h("button", {}, "Apply"), widenButton)),
    setBounds,

    /** @param {Window} window */
    setWindow({ from, to }) {
      [fromInput.value, toInput.value, isUnbounded] = [from, to, !from && !to];
      for (const { window, button } of presets) button.ariaPressed = String(window.from === from && window.to === to);
      setBounds([]);
    },
  };
}
