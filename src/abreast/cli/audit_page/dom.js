"use strict";

// Children that are strings become text nodes, so nothing from a log is ever parsed as markup.
function el(tag, props, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes);
  const { style, ...rest } = props || {};
  Object.assign(node.style, style);
  Object.assign(node, rest);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

const number = (n) => n.toLocaleString("en-US");
const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(share * 100)}%`;
const turnRange = (first, last) => (first === last ? `Turn ${first}` : `Turns ${first}–${last}`);

function clock(seconds) {
  const whole = Math.round(seconds);
  const [hours, minutes, rest] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60, whole % 60];
  if (seconds < 10) return `${+seconds.toFixed(1)} s`;
  if (whole < 60) return `${whole} s`;
  if (!hours) return rest ? `${minutes} min ${rest} s` : `${minutes} min`;
  return minutes ? `${hours} h ${minutes} min` : `${hours} h`;
}

function callLine(call, tag = "div") {
  return el(`${tag}.call`, null,
    el(`i.dot.${call.access}`, { title: call.access }), el("b", null, call.name), el("code", null, call.summary),
    call.failed && el("span.tag.bad", null, "failed"),
    call.result === null && el("span.tag.bad", null, "no result"));
}
