// A metric's points, as series.c writes them: [step, seconds, value] for one step, and
// [last step, seconds, mean, low, high, first step, how many were not finite] for several.

function readSeries({ points, count, latest }) {
  const read = ([step, seconds, value, low = value, high = value, firstStep = step,
    notFinite = value === null ? 1 : 0]) =>
    ({ step, seconds: seconds ?? 0, value, low, high, firstStep, notFinite });
  return { points: points.map(read), count, latest };
}

// The index of the first point at or past `x` on an axis, "step" or "seconds".
function firstFrom(points, axis, x) {
  let low = 0, high = points.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (points[middle][axis] < x) low = middle + 1; else high = middle;
  }
  return low;
}

function nearestPoint(points, axis, x) {
  const at = firstFrom(points, axis, x), before = points[at - 1], after = points[at];
  if (!before || !after) return before ?? after;
  const coversX = axis === "step" && after.firstStep <= x;
  return coversX || after[axis] - x <= x - before[axis] ? after : before;
}

// A moving average with its start corrected, so that the first points are not dragged to zero.
function smooth(points, weight) {
  let sum = 0, total = 0;
  return points.map((point) => {
    if (point.value === null) return point;
    sum = sum * weight + point.value;
    total = total * weight + 1;
    return { ...point, value: sum / total };
  });
}

// The stretches of consecutive points that pass a test.
function stretches(points, passes) {
  const found = [[]];
  for (const point of points) {
    if (passes(point)) found.at(-1).push(point); else found.push([]);
  }
  return found.filter((stretch) => stretch.length);
}
