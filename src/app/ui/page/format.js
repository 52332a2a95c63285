// Formats numbers, durations, sizes and times for display. A missing number is shown as a dash.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** Formats as in 12,345. @param {number?} number */
export const whole = number => (number == null ? "–" : Math.round(number).toLocaleString("en"));

/** Formats as in 12.3K. @param {number?} number */
export const short = number =>
  number == null
    ? "–"
    : compact.format(number < 10 ? Math.round(number * 10) / 10 : Math.round(number));

/** @param {number} share */
export const percent = share => `${Math.round(share * 100)}%`;

/** @param {number} count @param {string} thing */
export const counted = (count, thing) => `${whole(count)} ${thing}${count === 1 ? "" : "s"}`;

/** @param {number?} seconds */
export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds === 0) return "0 s";
  const units = [
    [172800, 86400, "days"],
    [7200, 3600, "h"],
    [120, 60, "min"],
    [1, 1, "s"],
    [1e-3, 1e-3, "ms"],
    [0, 1e-6, "µs"],
  ];
  const [, size, unit] = units.find(([least]) => seconds >= least);
  return `${short(seconds / size)} ${unit}`;
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log2(count || 1) / 10));
  return `${Number((count / 1024 ** power).toPrecision(3))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** Formats a local time, with its date unless that is today. @param {number | string} time */
export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return (isToday ? "" : `${date.toLocaleDateString()} `) + date.toLocaleTimeString("en-GB");
}

/** Whether an overview is that of a local run which has ended. @param {any} overview */
export const hasEnded = ({ state, submitted }) =>
  state === "finished" || (state === "failed" && !submitted);

/** @param {{topic: string, partition: number, offset: number}} record */
export const recordId = ({ topic, partition, offset }) => `${topic}:${partition}:${offset}`;
