// The Files view: the files that the running workers have published most recently. Without the
// token, the API hides the folder names that come from records.

import { allItems, get } from "../api.js";
import { card, empty, h, prose, table } from "../dom.js";
import { bytes, clock, whole } from "../format.js";
import { tokenForm } from "../token.js";

/** @param {import("../main.js").Page} page @returns {import("../main.js").View} */
export default function files(page) {
  let recent = null;
  let workerErrors = [];
  const row = file => [
    clock(file.at),
    h("code", {}, file.file),
    file.sink,
    file.topic,
    whole(file.records),
    bytes(file.bytes),
    file.worker,
  ];
  async function refresh() {
    const answer = await get([page.name, "files"]).catch(failure => ({
      workers: [{ items: [], error: failure.message }],
    }));
    workerErrors = answer.workers
      .filter(part => part.error)
      .map(({ id, error }) => h("span", {}, id && `Worker ${id}: `, prose(`${error}. `)));
    recent = allItems(answer)
      .reverse()
      .sort((a, b) => b.at.localeCompare(a.at))
      .slice(0, 100);
  }

  const unlock = () =>
    recent.some(file => file.redacted) &&
    tokenForm("Folder names that come from records need the token", () =>
      refresh().then(page.draw),
    );

  return {
    refresh,

    render: () =>
      card(
        "Recent files",
        h("span.note", {}, "The latest files that the running workers have published"),
        recent?.length
          ? [
              h("p.note", {}, workerErrors),
              h("div", {}, unlock()),
              table(
                ["Published", "File", "Sink", "Topic", "#Records", "#Size", "Worker"],
                recent.map(row),
              ),
            ]
          : !recent
            ? empty("", "Asking the workers…")
            : workerErrors.length
              ? empty("No answer", workerErrors)
              : empty(
                  "No files yet",
                  prose("A file sink publishes a file when it reaches `roll_size` or `roll_age`."),
                ),
      ),
  };
}
