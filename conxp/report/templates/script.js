// The galleries and the view of one image. The address after # is the whole state, so any view can be linked.
// Users' text reaches the page only as text nodes and properties, never as markup.
"use strict";
const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent), pictures = JSON.parse(byId("pictures").textContent);
const gallery = byId("gallery"), viewer = byId("viewer");
const AT_ONCE = 60;

function flags(base64) {
  const bytes = atob(base64);
  return image => Boolean(bytes.charCodeAt(image >> 3) >> (image & 7) & 1);
}
const held = flags(data.held), everyImage = data.names.map((_, image) => image);
const concepts = new Map(data.concepts.map(([word, has, clearest]) => [word, { has: flags(has), clearest }]));
const lists = new Map(data.lists), nearest = new Map(data.nearest);
const label = image => data.classes[data.labels[image]], answer = image => data.classes[data.answers[image]];
const isWrong = image => label(image) !== undefined && data.labels[image] !== data.answers[image];
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}
const hint = text => make("p", { className: "hint" }, text);

// The address

function current() {
  const [view, query] = location.hash.slice(1).split("?");
  return { view, ...Object.fromEntries(new URLSearchParams(query)) };
}
function address({ view, ...filters }) {
  return `#${view}?${new URLSearchParams(Object.entries(filters).filter(([, value]) => value))}`;
}
const change = changes => location.replace(address({ ...current(), ...changes }));

// Filters

function oneOf(title, valueOf) {
  return {
    title,
    passes: (image, value) => valueOf(image) === value,
    counts: images => images.reduce((n, image) => n.set(valueOf(image), (n.get(valueOf(image)) ?? 0) + 1), new Map()),
  };
}
function byConcept(title, wanted) {
  return {
    title,
    passes: (image, word) => concepts.get(word)?.has(image) === wanted,
    counts: images => new Map([...concepts].map(([word, { has }]) => [word, images.reduce((n, image) => n + (has(image) === wanted), 0)])),
  };
}
const FILTERS = Object.entries({
  label: oneOf("True class", label),
  answer: oneOf("Answer", answer),
  outcome: oneOf("Right or wrong", image => label(image) && (isWrong(image) ? "wrong" : "right")),
  split: oneOf("Split", image => (held(image) ? "held out" : label(image) && "training")),
  with: byConcept(data.present ? "With" : "With more", true),
  without: byConcept(data.present ? "Without" : "With less", false),
});

function matching(state, ignored) {
  const active = FILTERS.filter(([key]) => key !== ignored && state[key]);
  const images = state.among ? lists.get(state.among) ?? [] : everyImage;
  return images.filter(image => active.every(([key, filter]) => filter.passes(image, state[key])));
}

function inOrder(state) {
  const clearest = concepts.get(state.with)?.clearest ?? [];
  const rank = image => (clearest.includes(image) ? clearest.indexOf(image) - clearest.length : 2 * !pictures[image] + !isWrong(image));
  return matching(state).sort((a, b) => rank(a) - rank(b) || a - b);
}

function menu([key, filter], state) {
  const counts = filter.counts(matching(state, key));
  const values = [...counts].filter(([value, n]) => value && n && value !== state[key]).sort((a, b) => b[1] - a[1]);
  if (state[key]) values.unshift([state[key], counts.get(state[key]) ?? 0]);
  else if (values.length < (key.startsWith("with") ? 1 : 2)) return null;
  const options = values.map(([value, n]) => new Option(`${value} (${n})`, value, false, value === state[key]));
  const select = make("select", { name: key, onchange: () => change({ [key]: select.value }) }, new Option("any", ""), options);
  return make("label", { className: "hint" }, filter.title, select);
}

// Pictures

function path(image) {
  const name = data.names[image];
  return data.folder && !name.startsWith("/") ? `${data.folder}/${name}` : name;
}
function original(image) {
  const name = data.names[image], encoded = name.split("/").map(encodeURIComponent).join("/");
  return data.root && (name.startsWith("/") ? `file://${encoded}` : `${data.root}/${encoded}`);
}

function frame(image, outline) {
  const box = make("span", { className: "frame" }), name = make("span", { className: "name" }, data.names[image]);
  // An empty picture is one whose file was gone or changed.
  const src = pictures[image] ?? (data.originals && location.protocol === "file:" && original(image));
  const shot = make("span", { className: "shot" });
  const img = make("img", {
    alt: data.names[image],
    onload: () => shot.style.setProperty("--shape", img.naturalWidth / img.naturalHeight),
    onerror: () => box.replaceChildren(name),
  });
  if (src) img.src = src;
  shot.append(img);
  if (outline) {
    const svg = byId("outline").content.firstElementChild.cloneNode(true), [veil, line] = svg.children;
    veil.setAttribute("d", veil.getAttribute("d") + outline);
    line.setAttribute("d", outline);
    shot.append(svg);
  }
  box.append(src ? shot : name);
  return box;
}

function verdict(image) {
  if (label(image) === undefined) return `called ${answer(image)}`;
  const training = held(image) ? "" : ", in training";
  if (!isWrong(image)) return label(image) + training;
  return make("span", { className: "wrong" }, `${label(image)}, called ${answer(image)}${training}`);
}

function tile(image, state) {
  const [place, outline] = data.places[image]?.find(([word]) => word === state.with || state.among?.endsWith(word)) ?? [];
  const box = frame(image, outline), href = address({ ...state, open: data.names[image], place });
  const name = box.querySelector("img") && make("small", {}, data.names[image]);
  return make("a", { className: "tile", href }, box, make("small", {}, verdict(image)), name);
}

// The gallery

let shown = { address: null, images: [] };

function showGallery(state) {
  const images = inOrder(state), focused = document.activeElement.name;
  const said = [
    state.among, state.label, state.answer && `called ${state.answer}`, state.outcome, state.split,
    ...FILTERS.slice(-2).map(([key, { title }]) => state[key] && `${title.toLowerCase()} ${state[key]}`),
  ].filter(Boolean).join(", ");
  byId("gallery-title").textContent = count(images.length, "image") + (said && `: ${said}`);
  byId("filters").replaceChildren(...FILTERS.map(filter => menu(filter, state)).filter(Boolean));
  byId("gallery-note").textContent = [
    data.folder && `In ${data.folder}.`,
    data.total > data.names.length && `The page lists ${count(data.names.length, "image")} of ${data.total.toLocaleString("en")}, from every cell and class.`,
    pictures.length && images.some(image => image >= pictures.length) && "Not all have a copy in the page. The others are shown from their files where possible, and else by name.",
  ].filter(Boolean).join(" ");
  byId("tiles").replaceChildren();
  byId("more").onclick = () => showMore(state, images).focus();
  shown = { address: address(state), images };
  showMore(state, images);
  if (!gallery.open) gallery.showModal();
  else if (focused) gallery.querySelector(`[name=${CSS.escape(focused)}]`)?.focus();
  gallery.scrollTop = 0;
}

function showMore(state, images) {
  const start = byId("tiles").children.length, tiles = images.slice(start, start + AT_ONCE).map(image => tile(image, state));
  byId("tiles").append(...tiles);
  byId("more").hidden = start + AT_ONCE >= images.length;
  return tiles[0];
}

// One image

function chip([word, sign]) {
  const text = data.present ? (sign < 0 ? "lack of " : "") + word : `${word} ${"−0+"[sign + 1]}`;
  const href = address({ view: "images", [sign < 0 ? "without" : "with"]: word });
  return [make(concepts.has(word) ? "a" : "span", { className: sign < 0 ? "chip less" : "chip", href }, text), " "];
}

function explanations(image) {
  if (!data.explained[image]) return [hint("The page holds no explanations of this image.")];
  const [outcome, unfinished, axps, cxps] = data.explained[image];
  if (outcome) return [make("p", {}, data.outcomes[outcome])];
  const kinds = [["Erasing ~ changes the answer", "CXp", cxps], ["Keeping ~ is enough to keep the answer", "AXp", axps]];
  return kinds.filter(([, , [total]]) => total).flatMap(([title, kind, [total, ...sets]]) => [
    make("h4", {}, title.replace("~", sets.length > 1 ? "any one line" : "this")),
    make("ul", { className: kind }, sets.map(set => {
      const [code, ...terms] = data.sets[set];
      return make("li", {}, terms.flatMap(term => chip(data.terms[term])), make("small", {}, data.guarantees[code]));
    })),
    total > sets.length && hint(`The shortest of ${unfinished ? "at least " : ""}${count(total, kind)}.`),
  ]);
}

function command(purpose, start, image) {
  const quoted = /^[\w./][\w./-]*$/.test(path(image)) ? path(image) : `'${path(image).replaceAll("'", `'"'"'`)}'`;
  const copy = make("button", { className: "copy" }, "Copy");
  return start ? [hint(purpose + (data.saved ? ":" : ", once the run is saved in a folder RUN:")), make("div", { className: "command" }, make("code", {}, `${start} ${quoted}`), copy)] : [];
}

function showImage(image, state) {
  const places = new Map(data.places[image]), images = state.view === "images" ? shown.images : [];
  const has = data.present ? [...concepts].filter(([, { has }]) => has(image)).flatMap(([word]) => chip([word, 1])) : [];
  const among = data.findings.filter(name => lists.get(name)?.includes(image));
  const focused = document.activeElement.name;
  byId("viewer-title").replaceChildren(verdict(image), label(image) && !isWrong(image) ? ", answered rightly" : "");
  for (const [id, step] of [["previous", -1], ["next", 1]]) {
    const other = images[images.indexOf(image) + step];
    Object.assign(byId(id), { hidden: !images.length, disabled: other === undefined, onclick: () => change({ open: data.names[other] }) });
  }
  const toggles = [...places.keys()].flatMap(word => [make("button", {
    name: `place ${word}`,
    ariaPressed: word === state.place,
    onclick: () => change({ place: word === state.place ? "" : word }),
  }, `Mark ${word}`), " "]);
  byId("image").replaceChildren(
    make("div", {}, frame(image, places.get(state.place)), make("p", {}, toggles)),
    make("div", {},
      make("p", {}, make("code", {}, path(image))),
      data.root && make("p", {}, make("a", { href: original(image), target: "_blank" }, "Open the original")),
      has.length && make("p", {}, "It has ", has),
      among.map(name => make("p", {}, "It is among the ", make("a", { href: address({ view: "images", among: name }) }, name), ".")),
      explanations(image),
      nearest.has(image) && [make("h4", {}, "The nearest training image"), tile(nearest.get(image), { view: "image" })],
      command("For its smallest explanations, and other questions", data.query, image),
      places.size ? [] : command("For a map of where the causes are in it", data.again, image),
    ),
  );
  if (!viewer.open) viewer.showModal();
  if (!viewer.contains(document.activeElement) || document.activeElement.disabled) {
    ([...viewer.querySelectorAll("button")].find(button => focused && button.name === focused) ?? viewer.querySelector(".close")).focus();
  }
}

// From the address to the view

function show() {
  const state = current(), { open, place, ...filters } = state, image = data.names.indexOf(open);
  // A dialog that opens later lies on top, so the viewer must not be there before its gallery.
  if (image < 0 || (state.view === "images" && !gallery.open)) viewer.close();
  if (state.view !== "images") gallery.close();
  else if (!gallery.open || shown.address !== address(filters)) showGallery(filters);
  if (image >= 0) showImage(image, state);
  const target = location.hash && byId(location.hash.slice(1));
  if (target) {
    for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
    target.scrollIntoView();
  }
}

for (const dialog of [gallery, viewer]) {
  function leave(event) {
    event.preventDefault();
    const state = current();
    // No element is called "report", so the page stays where it was.
    location.replace(dialog === viewer && state.view === "images" ? address({ ...state, open: "", place: "" }) : "#report");
  }
  dialog.oncancel = dialog.querySelector(".close").onclick = leave;
}
viewer.onkeydown = event => byId({ ArrowLeft: "previous", ArrowRight: "next" }[event.key])?.click();

addEventListener("click", ({ target }) => {
  if (!target.matches(".copy")) return;
  // The newer clipboard interface is closed to a notebook's frame.
  getSelection().selectAllChildren(target.previousElementSibling);
  target.textContent = document.execCommand("copy") ? "Copied" : "Selected";
});
for (const button of document.querySelectorAll(".copy")) button.hidden = false;

for (const card of document.querySelectorAll("[data-concept]")) {
  const pictured = concepts.get(card.dataset.concept)?.clearest.filter(image => pictures[image]) ?? [];
  card.append(make("span", { className: "strip" }, pictured.slice(0, 4).map(image => frame(image))));
}

addEventListener("hashchange", show);
show();
