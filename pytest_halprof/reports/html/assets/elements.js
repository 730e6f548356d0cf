"use strict";

// Names reach the page only as `textContent`, so they stay text.
function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

