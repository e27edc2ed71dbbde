import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["tests/**"], languageOptions: { globals: globals.nodeBuiltin } },
  { files: ["drivers/**"], languageOptions: { sourceType: "commonjs", globals: globals.node } },
  { files: ["web/**"], languageOptions: { globals: globals.browser } },
];
