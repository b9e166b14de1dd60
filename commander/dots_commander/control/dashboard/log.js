// A submitted job's log, shown as a terminal would show it.
//
// A carriage return or a move up has later text replace a line, which is how progress bars draw.
// While the reader has scrolled up or selected text, nothing is fetched, so nothing moves.

const LOG_LINES = 3000;
const LINE_CHARACTERS = 5000;
const TAIL_BYTES = 300_000; // Of what has not been read, only so much is.
const CONTROL = /(\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\r\n])/;
const UNFINISHED_CONTROL = /\x1b(\[[0-?]*)?$/;
const INKS = ["", "red", "green", "amber", "blue", "violet", "blue", ""];

class Log {
  constructor(job) {
    Object.assign(this, { job, offset: 0, isCut: false, ink: "", bold: false });
    this.clear();
  }

  clear() {
    Object.assign(this, { lines: [[]], row: 0, returned: false, held: "", decoder: new TextDecoder() });
  }

  async fetch() {
    let found = await ask("log", { job: this.job, offset: this.offset });
    if (found.length_bytes - found.offset > TAIL_BYTES)
      found = await ask("log", { job: this.job, offset: found.length_bytes - TAIL_BYTES });
    if (isReadingLog()) return;
    const data = Uint8Array.from(atob(found.data), (each) => each.charCodeAt(0));
    const skips = found.offset > this.offset;
    if (skips) this.clear();
    const text = this.decoder.decode(data, { stream: true });
    this.write(skips ? text.slice(text.indexOf("\n") + 1) : text);
    this.isCut ||= skips;
    this.offset = found.offset + data.length;
  }

  write(text) {
    text = this.held + text;
    this.held = text.match(UNFINISHED_CONTROL)?.[0] ?? "";
    text.slice(0, text.length - this.held.length).split(CONTROL).forEach((piece, at) => {
      if (at % 2) this.obey(piece);
      else if (piece) this.print(piece);
    });
    const extra = this.lines.splice(0, this.lines.length - LOG_LINES).length;
    this.row = Math.max(0, this.row - extra);
    this.isCut ||= extra > 0;
  }

  print(text) {
    if (this.returned) (this.lines[this.row] = []), (this.returned = false);
    const line = this.lines[this.row];
    const room = LINE_CHARACTERS - sum(line, ([its]) => its.length);
    const style = `${this.ink} ${this.bold ? "bold" : ""}`.trim();
    if (room >= 0) line.push([text.length > room ? `${text.slice(0, room)} [the rest of this line is cut]` : text, style]);
  }

  obey(control) {
    const numbers = control.slice(2, -1).split(";").map(Number);
    if (control === "\r") this.returned = true;
    else if (control === "\n") (this.lines[++this.row] ??= []), (this.returned = true);
    else if (control[1] !== "[") return;
    else if (control.endsWith("A")) this.row = Math.max(0, this.row - (numbers[0] || 1));
    else if (control.endsWith("K") && (numbers[0] === 2 || this.returned)) this.lines[this.row] = [];
    else if (control.endsWith("m")) this.paint(numbers);
  }

  paint(codes) {
    while (codes.length) {
      const code = codes.shift();
      if (code === 38 || code === 48) codes.splice(0, codes[0] === 5 ? 2 : 4);
      if ([0, 1, 22].includes(code)) this.bold = code === 1;
      if (code === 0 || (code % 60 >= 30 && code % 60 <= 39)) this.ink = INKS[(code % 60) - 30] ?? "";
    }
  }

  draw() {
    draw("paused", isReadingLog() ? "paused while you read; scroll to the end and click to follow" : "");
    if (isReadingLog() || this.drawn === this.offset) return;
    const cut = this.isCut ? note(`Earlier output is not shown. \`dots-commander logs ${this.job}\` prints all that is kept.`) : "";
    const rows = this.lines.map((line) => make("div", "", ...line.map(([text, style]) => make("span", style, text))));
    draw("log", withData(make("div", "", cut, make("pre", "", ...rows)), { key: this.job }));
    const element = document.getElementById("log");
    element.scrollTop = element.scrollHeight;
    this.drawn = this.offset;
  }
}

function isReadingLog() {
  const element = document.getElementById("log");
  const selection = getSelection();
  const selects = !selection.isCollapsed && selection.containsNode(element, true);
  return selects || element.scrollTop + element.clientHeight < element.scrollHeight - 2;
}
