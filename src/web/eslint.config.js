import css from "@eslint/css";
import js from "@eslint/js";
import html from "@html-eslint/eslint-plugin";
import globals from "globals";

// Names and annotations are anyone's text, so nothing may be parsed as markup.
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }));

export default [
  {
    files: ["*.js"],
    languageOptions: { globals: globals.browser },
    rules: { ...js.configs.recommended.rules, "no-restricted-properties": ["error", ...markup] },
  },
  {
    files: ["*.css"],
    plugins: { css },
    language: "css/css",
    rules: { ...css.configs.recommended.rules, "css/use-baseline": ["error", { available: "newly" }] },
  },
  {
    files: ["*.html"],
    plugins: { html },
    language: "html/html",
    rules: { ...html.configs.recommended.rules, "html/indent": ["error", 2], "html/attrs-newline": "off" },
  },
];
