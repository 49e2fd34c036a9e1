// Numbers for people. A unit has `format(value, digits)`, and `step(least, near)`: the roundest
// distance between ticks around `near` that is no smaller than `least`.

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least * (1 - 1e-9));
}

function formatNumber(value, digits) {
  const rounded = Number(value.toPrecision(digits)), size = Math.abs(rounded);
  if (size !== 0 && (size < 1e-3 || size >= 1e15)) return rounded.toExponential().replace("+", "");
  return rounded.toLocaleString("en-US", { maximumSignificantDigits: digits });
}

// `sizes` are [size, suffix], largest first.
const sizeFor = (sizes, value) => sizes.find(([size]) => Math.abs(value) >= size) ?? sizes.at(-1);

function scaledUnit(sizes) {
  return {
    step(least, near) {
      const [size] = sizeFor(sizes, near);
      return size * roundStep(least / size);
    },
    format(value, digits) {
      const [size, suffix] = sizeFor(sizes, value);
      return Math.abs(value) >= 1e18 ? formatNumber(value, digits) : formatNumber(value / size, digits) + suffix;
    },
  };
}

const NUMBER = scaledUnit([[1e15, "P"], [1e12, "T"], [1e9, "G"], [1e6, "M"], [1, ""]]);
const STEPS = { ...NUMBER, step: (least) => Math.max(1, roundStep(least)) };
const BYTES = scaledUnit([[2 ** 40, " TiB"], [2 ** 30, " GiB"], [2 ** 20, " MiB"], [2 ** 10, " KiB"], [1, " B"]]);

const DURATIONS = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"]];
const ROUND_DURATIONS = [10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const TIME = {
  step: (least) => least <= 5 ? roundStep(least)
    : ROUND_DURATIONS.find((step) => step >= least) ?? 86400 * Math.max(1, roundStep(least / 86400)),
  format(seconds, digits) {
    if (seconds < 60) return `${formatNumber(seconds, digits)}s`;
    const whole = Math.round(seconds), at = DURATIONS.findIndex(([size]) => whole >= size);
    const [[large, largeName], [small, smallName]] = DURATIONS.slice(at);
    const rest = Math.floor((whole % large) / small);
    return `${Math.floor(whole / large)}${largeName}${rest ? ` ${rest}${smallName}` : ""}`;
  },
};

const formatCount = (count) => count.toLocaleString("en-US");
const formatValue = (unit, value, digits) => value === null ? "not finite" : unit.format(value, digits);
