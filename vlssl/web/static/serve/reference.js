// The API in words, from openapi.json.

import { h } from "../dom.js";
import { withToken } from "../token.js";

function table(heading, rows) {
  return (
    rows.length > 0 &&
    h(
      "table",
      null,
      h("tr", null, h("th", null, heading), h("th", null, "Meaning")),
      rows.map(([name, text]) => h("tr", null, h("td", null, h("code", null, name)), h("td", null, text))),
    )
  );
}

/** Text in which backticks mark code. */
const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", null, part) : part));

function route(path, method, { description, parameters = [], responses }) {
  const fields = responses[200].content["application/json"].schema.items?.properties ?? {};
  return [
    h("h3", null, `${method.toUpperCase()} ${path}`),
    h("p", null, prose(description)),
    table(
      "Query",
      parameters.map((parameter) => [`${parameter.name}=${parameter.schema.default}`, parameter.description]),
    ),
    table(
      "Field",
      Object.entries(fields).map(([name, field]) => [name, field.description]),
    ),
    table(
      "Status",
      Object.entries(responses)
        .filter(([code]) => code >= 400)
        .map(([code, response]) => [code, response.description]),
    ),
  ];
}

export function describe(api) {
  const token = api.security ? " -H 'Authorization: Bearer TOKEN'" : "";
  return [
    h("pre", null, `curl${token} -F files=@a.jpg -F files=@b.jpg ${new URL("predict", location.href)}`),
    ...Object.entries(api.paths).flatMap(([path, methods]) =>
      Object.entries(methods).flatMap(([method, operation]) => route(path, method, operation)),
    ),
    h("p.quiet", null, "The same for tools: ", h("a", { href: withToken("openapi.json") }, "openapi.json")),
  ];
}
