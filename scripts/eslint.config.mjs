import { createRequire } from "node:module";

// scripts/lint installs the packages there, where a plain import would not look.
const require = createRequire(new URL("../target/lint-tools/", import.meta.url));
/** @type {{browser: object, node: object}} */
const globals = require("globals");

export default [
  require("@eslint/js").configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { files: ["src/**/*.{js,mjs}"], languageOptions: { globals: globals.browser } },
  { ignores: ["src/**"], languageOptions: { globals: globals.node } },
];
