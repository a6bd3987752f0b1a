"use strict";
const filters = document.getElementById("filters");
if (filters) {
  const value = (id) => document.getElementById(id).value;
  const plain = (text) => text.toLowerCase().replace(/\s+/g, "");  // so that "wasn't" finds "was n't"
  const texts = [...document.querySelectorAll("#reviews article")].map((article) => ({
    article,
    words: plain(article.querySelector(".text").textContent),
    classes: JSON.parse(article.dataset.classes),
  }));

  const apply = () => {
    const wanted = plain(value("by-text")), name = value("by-class"), error = value("by-error");
    for (const { article, words, classes } of texts) {
      article.hidden = !(
        words.includes(wanted) &&
        (!name || classes.includes(name)) &&
        (!error || article.dataset.errors.split(" ").includes(error))
      );
    }
    const target = document.getElementById("by-target")?.value;
    for (const part of document.querySelectorAll("#reviews .tagged [data-target]")) {
      part.classList.toggle("off", Boolean(target) && part.dataset.target !== target);
    }
    document.getElementById("shown").textContent = texts.filter(({ article }) => !article.hidden).length;
  };
  filters.addEventListener("input", apply);
  filters.addEventListener("change", apply);
  window.addEventListener("pageshow", apply);  // a reload may bring back what was typed
}

// A cell of the confusion matrix links to a closed list of texts, which the link should also open.
const reveal = (hash) => document.getElementById(hash.slice(1))?.closest("details")?.setAttribute("open", "");
for (const link of document.querySelectorAll(".matrix a")) link.addEventListener("click", () => reveal(link.hash));
reveal(location.hash);
