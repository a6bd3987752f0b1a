"use strict";
const filters = document.getElementById("filters");
if (filters) {
  const value = (id) => document.getElementById(id).value;
  const plain = (text) => text.toLowerCase().replace(/\s+/g, "");  // so that "wasn't" finds "was n't"
  const texts = [...document.querySelectorAll("#reviews article")].map((article) => ({
    article,
    words: plain(article.querySelector(".text").textContent),
  }));

  const apply = () => {
    const wanted = plain(value("by-text")), name = value("by-class"), error = value("by-error");
    for (const { article, words } of texts) {
      article.hidden = !(
        words.includes(wanted) &&
        (!name || article.dataset.class === name) &&
        (!error || article.dataset.errors.split(" ").includes(error))
      );
    }
    document.getElementById("shown").textContent = texts.filter(({ article }) => !article.hidden).length;
  };
  filters.addEventListener("input", apply);
  filters.addEventListener("change", apply);
  window.addEventListener("pageshow", apply);  // a reload may bring back what was typed
}
