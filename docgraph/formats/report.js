// The address says what is shown, so that the Back button works: the summary, #documents, or one #fact=KEY.
addEventListener("DOMContentLoaded", () => {
  const one = selector => document.querySelector(selector);
  const all = (selector, inside = document) => [...inside.querySelectorAll(selector)];
  const folded = text => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

  // A row is also found by the ids of its documents and their names for its entities, and a document by its rows' names.
  const articles = all("article").map(element => ({element, text: folded(element.textContent)}));
  const rows = new Map(all("tbody tr").map(element => (
    [element.dataset.fact, {element, text: folded(element.textContent), found: []}]
  )));
  const name = ({cells}) => [cells[0].firstChild, cells[1], cells[2].firstChild].map(cell => cell.textContent).join(" ");
  for (const article of articles) {
    for (const button of all("[data-fact]", article.element)) {
      const row = rows.get(button.dataset.fact);
      row.found.push({article, button, score: +button.dataset.score, source: button.dataset.source});
      row.text += folded(` ${article.element.firstElementChild.textContent} ${button.firstElementChild.textContent}`);
      article.text += folded(` ${row.element.cells[0].textContent} ${row.element.cells[2].textContent}`);
    }
  }

  // Light up a relation's mentions and evidence, or with no button put them out.
  function choose(article, button) {
    const entities = button ? all("mark", button).map(mark => mark.dataset.entities) : [];
    const evidence = button ? button.dataset.evidence.split(" ") : [];
    article.classList.toggle("chosen", !!button);
    for (const other of all("button", article)) other.ariaPressed = other === button;
    all("li", article).forEach((sentence, number) => sentence.classList.toggle("evidence", evidence.includes(`${number}`)));
    for (const mark of all("li mark", article)) {
      mark.classList.toggle("lit", mark.dataset.entities.split(" ").some(entity => entities.includes(entity)));
    }
  }

  const chosenRow = () => rows.get(location.hash.replace("#fact=", ""));

  function filter() {
    const words = folded(one("#search").value).split(/\s+/), least = +one("#score").value, chosen = chosenRow();
    const matches = item => words.every(word => item.text.includes(word));
    const passing = new Set();
    let shown = 0, documents = 0;
    for (const row of rows.values()) {
      const found = row.found.filter(({score}) => score >= least), count = new Set(found.map(f => f.source)).size;
      for (const {button, score} of row.found) button.hidden = score < least;
      if (!chosen || row === chosen) for (const {article} of found) passing.add(article);
      if (count !== row.count) row.element.cells[3].firstChild.textContent = row.count = count;
      shown += !(row.element.hidden = !count || !matches(row));
    }
    for (const article of articles) {
      const visible = chosen ? passing.has(article) : matches(article) && (!least || passing.has(article));
      documents += !(article.element.hidden = !visible);
    }
    one("#articles").classList.toggle("brief", !!chosen && one("#brief").checked);
    one("#least").value = least.toFixed(2);
    one("#status").textContent = chosen ? `${name(chosen.element)}: ${counted(documents, "document")}`
      : one("#table").hidden ? `${counted(documents, "document")}. Choose a relation to see its evidence.`
      : `${shown.toLocaleString("en")} of ${counted(rows.size, "row")}. Choose one to see its documents.`;
  }

  let place = 0;  // in the summary, to come back to
  function show() {
    const chosen = chosenRow(), summary = !chosen && location.hash !== "#documents";
    if (!one("#table").hidden) place = scrollY;
    one("#table").hidden = !summary;
    one("#articles").hidden = summary;
    one("#search").hidden = !!chosen;
    one("#brief").parentElement.hidden = !chosen;
    all("nav a").forEach((link, number) => link.ariaCurrent = number === (summary ? 0 : 1));
    for (const article of all(".chosen")) choose(article, null);
    for (const {element} of articles) element.style.order = "";
    for (const {article, button, score} of chosen?.found ?? []) {
      choose(article.element, button);
      article.element.style.order = -Math.round(1e6 * score);  // best first
    }
    filter();
    scrollTo(0, summary ? place : 0);
  }

  function sort(heading) {
    const column = heading.cellIndex, numeric = column >= 3;
    const descending = heading.ariaSort ? heading.ariaSort === "ascending" : numeric;
    const compare = numeric ? (a, b) => a - b : new Intl.Collator("en", {numeric: true}).compare;
    const keyed = all("tbody tr").map(row => [row.cells[column].dataset.score ?? row.cells[column].textContent, row]);
    keyed.sort(([a], [b]) => descending ? compare(b, a) : compare(a, b));
    for (const other of all("th")) other.ariaSort = other !== heading ? null : descending ? "descending" : "ascending";
    one("tbody").replaceChildren();
    for (const [, row] of keyed) one("tbody").append(row);
    scrollTo(0, 0);
  }

  addEventListener("click", ({target}) => {
    const button = target.closest("button"), article = target.closest("article"), row = target.closest("tbody tr");
    if (button && article) {
      choose(article, button.ariaPressed === "true" ? null : button);
      (article.querySelector(".evidence") ?? article.querySelector(".lit"))?.scrollIntoView({block: "nearest"});
    } else if (button) {
      sort(button.parentElement);
    } else if (row && !target.closest("a") && getSelection().isCollapsed) {
      location.hash = `fact=${row.dataset.fact}`;
    }
  });
  addEventListener("input", filter);
  addEventListener("hashchange", show);
  history.scrollRestoration = "manual";
  show();
});
