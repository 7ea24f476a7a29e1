import js from "@eslint/js";

export default [
  js.configs.recommended,
  // tsc, which knows the globals of browsers and of Node, finds undefined names.
  { rules: { "no-undef": "off" } },
];
