// A scale takes values to pixels (`at`) and back (`valueAt`), and knows its labelled ticks.

// One digit more than tells the ticks apart writes each of them exactly.
function labelled(values, unit) {
  const labels = (digits) => values.map((value) => unit.format(value, digits));
  let digits = 3;
  while (digits < 9 && new Set(labels(digits)).size < values.length) digits++;
  return labels(digits + 1).map((label, i) => ({ value: values[i], label }));
}

function evenTicks(low, high, count, unit) {
  const step = unit.step(high / count - low / count, high), ticks = [];
  for (let i = Math.ceil(low / step); i * step <= high && ticks.length <= count + 1; i++) {
    ticks.push(i * step + 0);
  }
  return ticks;
}

function linearScale([low, high], [from, to], tickCount, unit) {
  return {
    at: (value) => from + ((value - low) / (high - low)) * (to - from),
    valueAt: (pixel) => low + ((pixel - from) / (to - from)) * (high - low),
    ticks: labelled(evenTicks(low, high, tickCount, unit), unit),
  };
}

function logTicks(low, high, count, unit) {
  const decades = Math.log10(high) - Math.log10(low), ticks = [];
  if (decades < 1 || unit === BYTES) return evenTicks(low, high, count, unit);
  const stride = Math.ceil(decades / count), factors = decades * 3 <= count + 1 ? [1, 2, 5] : [1];
  for (let power = Math.floor(Math.log10(low) / stride) * stride; power <= Math.log10(high); power += stride) {
    ticks.push(...factors.map((factor) => Number(`${factor}e${power}`)));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

// A scale for values from `low` to `high`, with a margin, and some height even if they are equal.
function valueScale(low, high, pixels, tickCount, unit, isLog) {
  const widen = (a, b, least) => {
    const margin = b - a > Math.abs(b) * 1e-7 ? (b - a) * 0.05 : least;
    return [a - margin, b + margin];
  };
  if (!isLog) {
    const range = widen(Math.max(low, -1e300), Math.min(high, 1e300), Math.abs(high) * 0.1 || 1);
    return linearScale(range, pixels, tickCount, unit);
  }
  const powers = widen(Math.log10(low), Math.log10(high), 0.1).map((power) => Math.max(-300, Math.min(power, 300)));
  const ofPowers = linearScale(powers, pixels, tickCount, NUMBER);
  return {
    at: (value) => ofPowers.at(Math.log10(value)),
    ticks: labelled(logTicks(10 ** powers[0], 10 ** powers[1], tickCount, unit), unit),
  };
}
