import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

export default defineConfig([
  globalIgnores([".venv/"]),
  {
    files: ["vlssl/web/static/**/*.js"],
    extends: [js.configs.recommended],
    languageOptions: { globals: globals.browser },
    // Beyond the recommended rules: one idea a line.
    rules: {
      curly: ["error", "multi-line"],
      "no-multi-assign": "error",
      "no-nested-ternary": "error",
      "no-return-assign": ["error", "always"],
      "no-sequences": ["error", { allowInParentheses: false }],
      "no-void": "error",
      "one-var": ["error", "never"],
    },
  },
]);
