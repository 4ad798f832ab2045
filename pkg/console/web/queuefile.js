// The queue file in force, and the outcome of the last edit.

import * as api from "./api.js";
import { h } from "./dom.js";
import { bullets, heading, notice } from "./parts.js";
import * as words from "./words.js";

/** @type {View} */
export async function queueFile() {
  const file = await api.queueFile();
  const when = file.edited ? `, ${words.elapsed(file.edited)} ago` : "";
  const lines = file.text.trimEnd().split(/\r?\n/);
  return [
    heading("Queue file", [file.origin, file.applied && `in force since ${words.clock(file.applied)}`].filter(Boolean).join(" · ")),
    file.errors
      ? notice("bad", `The last edit was refused${when}`, bullets(file.errors),
        h("p.muted", {}, file.applied ? "The queues from before that edit stay in force." : "Nothing new is admitted until the file is mended."))
      : file.edited && notice("good", `The last edit was accepted${when}`),
    file.warnings && notice("warn", "Warnings", bullets(file.warnings)),
    h("section.card.flush", {}, file.text
      ? h("pre.file", { tabindex: 0, "aria-label": "The file in force" },
        h("span.muted", { "aria-hidden": "true" }, lines.map((_, i) => i + 1).join("\n")), h("code", {}, lines.join("\n")))
      : h("p.empty", {}, file.errors && !file.applied ? "No queue file is in force." : "There is no queue file, so each namespace has a queue of its own, with no limits.")),
  ];
}
