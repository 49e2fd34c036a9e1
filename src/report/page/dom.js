// Elements are built from nodes and never from markup, so that names and settings stay text.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat());
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const byId = (id) => document.getElementById(id);

// The styles have eight colours, and further runs go round the hues.
const colourOf = (run) =>
  `--colour: ${run.index < 8 ? `var(--run${run.index})` : `hsl(${run.index * 137.5} 55% 50%)`}`;
