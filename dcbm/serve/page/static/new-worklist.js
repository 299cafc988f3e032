// Making a worklist from a set of files.

import { attempt, clearProblem, showNotice, showProblem } from "./banners.js";
import { $, ask, say } from "./dom.js";
import { go } from "./screens.js";
import { namedBench } from "./session.js";
import { counted } from "./words.js";

const MOST_IMAGES = 2000; // as the service has it
const UPLOADS_AT_ONCE = 3;

let uploading = 0;

const chosenName = () => $("set-name").value.trim().replace(/ +/g, "-");

export function makeWorklist(sources) {
  clearProblem("skipped");
  return attempt("set", "The worklist is not made.", async () => {
    if (sources.length > MOST_IMAGES) throw new Error(`It holds up to ${MOST_IMAGES} images. Bring fewer at once.`);
    const bench = await namedBench();
    const taken = new Set((await bench.worklists()).filter(({ created }) => created).map(({ name }) => name));
    if (!(await askForSettings(sources.length, taken))) return;
    const options = { everyone_reads_all: $("set-everyone").checked, blind: $("set-blind").checked };
    const set = { bench, name: chosenName(), options, sources, outcomes: new Map() };
    await attempt("set", `The worklist ${set.name} is not finished.`, () => store(set));
  });
}

function askForSettings(count, taken) {
  const today = new Date().toLocaleDateString("sv"); // year, month, day
  let number = 1;
  while (taken.has(`${today}-set-${number}`)) number++;
  say($("set-title"), `Make a worklist of ${counted(count, "file")}`);
  $("set-name").value = `${today}-set-${number}`;
  $("set-name").oninput = () => $("set-name").setCustomValidity(taken.has(chosenName()) ? "A worklist has this name." : "");
  $("set-name").oninput();
  const answer = ask($("set-dialog"));
  $("set-name").select();
  return answer;
}

/** `outcomes` has each source's item or error, so that trying again sends only what is missing. */
async function store(set) {
  const { bench, name, options, sources, outcomes } = set;
  uploading++;
  try {
    const waiting = sources.filter((source) => !outcomes.has(source));
    const lanes = await Promise.allSettled(Array.from({ length: UPLOADS_AT_ONCE }, () => upload(set, waiting)));
    const failed = lanes.find(({ status }) => status === "rejected");
    if (failed) throw failed.reason;
    const items = sources.map((source) => outcomes.get(source).item).filter(Boolean);
    if (items.length) await bench.makeWorklist(name, { items, ...options });
    showNotice("");
    if (items.length) await go({ screen: "desk", model: bench.model, worklist: name });
    reportLeftOut(set);
  } catch (error) {
    showNotice("");
    throw error;
  } finally {
    uploading--;
  }
}

async function upload({ bench, name, sources, outcomes }, waiting) {
  for (let source; (source = waiting.shift()); ) {
    showNotice(`Storing image ${outcomes.size + 1} of ${sources.length}. Keep this page open.`);
    try {
      outcomes.set(source, { item: await bench.addImage(name, await source.load()) });
    } catch (error) {
      if (error.passing) throw error;
      outcomes.set(source, { error });
    }
  }
}

function reportLeftOut({ sources, outcomes }) {
  const [firstNames, lines] = [new Map(), []];
  for (const source of sources) {
    const { item, error } = outcomes.get(source);
    if (error) lines.push(`${source.name}: ${error.message}`);
    else if (firstNames.has(item.image)) lines.push(`${source.name}: It is the same picture as ${firstNames.get(item.image)}.`);
    else firstNames.set(item.image, source.name);
  }
  if (lines.length) showProblem("skipped", [`Left out: ${counted(lines.length, "file")}.`, ...lines].join("\n"));
}

addEventListener("beforeunload", (event) => {
  if (uploading) event.preventDefault();
});
