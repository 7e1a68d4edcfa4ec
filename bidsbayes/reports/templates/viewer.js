// Draws what reports/viewer.py computed. Text goes into the page only as textContent.
"use strict";

const ACTIVATED = 1, DEACTIVATED = 2, NEGLIGIBLE = 3;
// The axes that run across and up each plane, by the axis that it cuts.
const PLANES = [[1, 2], [0, 2], [0, 1]];
const PIXELS_PER_MM = 3;

async function unpack(text, Kind) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Kind(await new Response(stream).arrayBuffer());
}

const transformed = (rows, [x, y, z]) => rows.map(([a, b, c, d]) => a * x + b * y + c * z + d);
const offsetOf = ([x, y, z], shape) => (x * shape[1] + y) * shape[2] + z;

class Viewer {
  static async open(root) {
    const viewer = root.querySelector(".cortex") ? new CortexViewer(root) : new Viewer(root);
    const { data } = viewer;
    await viewer.unpackPlaces();
    viewer.anatomy = await unpack(data.anatomy, Uint8Array);
    viewer.regions = await unpack(data.regions, Uint16Array);
    for (const map of data.maps) {
      map.codes = await unpack(map.codes, Uint8Array);
      map.values = await unpack(map.values, Int16Array);
      map.errors &&= await unpack(map.errors, Uint16Array);
    }
    viewer.listen();
    viewer.choose(0);
    viewer.goTo(viewer.map.start);
    root.hidden = false;
  }

  constructor(root) {
    this.root = root;
    this.data = JSON.parse(root.querySelector("script").textContent);
    this.canvases = [...root.querySelectorAll(".planes canvas")];
    this.coordinates = [..."xyz"].map((axis) => this.part(axis));
  }

  noun = "voxels";

  async unpackPlaces() {
    let count = 0;
    this.places = Int32Array.from(await unpack(this.data.mask, Uint8Array), (inside) => (inside ? count++ : -1));
    this.size = count;
  }

  get place() {
    return this.places[offsetOf(this.voxel, this.data.shape)];
  }

  get position() {
    return transformed(this.data.toMillimetres, this.voxel);
  }

  part(name) {
    return this.root.querySelector(`[name="${name}"]`);
  }

  listen() {
    const { maps } = this.data;
    this.part("contrast").append(...maps.map((map) => new Option(map.name)));
    this.part("contrast").onchange = ({ target }) => {
      this.choose(target.selectedIndex);
      this.draw();
    };
    for (const name of ["threshold", "probability", "negligible"]) {
      const control = this.part(name);
      control.oninput = control.onchange = () => this.draw();
    }
    for (const input of this.coordinates) {
      input.onchange = () => {
        const typed = this.coordinates.map(({ value }) => parseFloat(value.replace("−", "-").replace(",", ".")));
        if (typed.every(Number.isFinite)) this.goTo(typed);
        else this.describe();
      };
    }
    this.listenToCanvases();
    for (const section of document.querySelectorAll("[data-map]")) {
      const number = maps.findIndex(({ id }) => id === section.dataset.map);
      if (number >= 0) section.querySelectorAll("tr[data-x]").forEach((row) => this.link(row, number));
    }
  }

  listenToCanvases() {
    const { shape, sizes } = this.data;
    this.canvases.forEach((canvas, axis) => {
      const [across, up] = PLANES[axis];
      [canvas.width, canvas.height] = PLANES[axis].map((side) => Math.ceil(shape[side] * sizes[side] * PIXELS_PER_MM));
      canvas.parentElement.style.flexGrow = canvas.width;
      canvas.onpointerdown = canvas.onpointermove = (event) => {
        if (event.buttons !== 1) return;
        const voxel = [...this.voxel];
        voxel[across] = (event.offsetX / canvas.clientWidth) * shape[across] - 0.5;
        voxel[up] = (1 - event.offsetY / canvas.clientHeight) * shape[up] - 0.5;
        this.moveTo(voxel);
      };
      const steps = {
        ArrowLeft: [across, -1], ArrowRight: [across, 1], ArrowDown: [up, -1], ArrowUp: [up, 1],
        PageDown: [axis, -1], PageUp: [axis, 1],
      };
      canvas.onkeydown = (event) => {
        if (!(event.key in steps)) return;
        event.preventDefault();
        const [along, step] = steps[event.key];
        this.moveTo(this.voxel.with(along, this.voxel[along] + step));
      };
    });
  }

  link(row, number) {
    row.classList.add("linked");
    row.tabIndex = 0;
    row.title = "Show in the viewer";
    row.onclick = () => {
      if (this.map !== this.data.maps[number]) this.choose(number);
      this.goTo([..."xyz"].map((axis) => Number(row.dataset[axis])));
      this.root.scrollIntoView({ block: "nearest" });
    };
    row.onkeydown = (event) => event.key === "Enter" && row.click();
  }

  // Each contrast opens at the thresholds of its own tables.
  choose(number) {
    const map = (this.map = this.data.maps[number]);
    const [threshold, probability] = [this.part("threshold"), this.part("probability")];
    this.part("contrast").selectedIndex = number;
    threshold.replaceChildren(...map.thresholds.map((size) => new Option(size + this.data.unit)));
    threshold.selectedIndex = map.threshold;
    threshold.disabled = map.thresholds.length < 2;
    threshold.parentElement.hidden = this.part("negligible").parentElement.hidden = map.test === "F";
    probability.max = map.probabilities.length - 1;
    probability.value = map.rung;
    probability.disabled = map.probabilities.length < 2;
    this.part("note").value = map.note;
    this.drawKey();
  }

  goTo(millimetres) {
    this.moveTo(transformed(this.data.toVoxels, millimetres));
  }

  moveTo(voxel) {
    this.voxel = voxel.map((index, axis) => Math.min(Math.max(Math.round(index), 0), this.data.shape[axis] - 1));
    this.draw();
  }

  draw() {
    this.threshold = this.part("threshold").selectedIndex;
    this.rung = Number(this.part("probability").value);
    this.isTinted = this.part("negligible").checked;
    this.codes = this.map.codes.subarray(this.threshold * this.size, (this.threshold + 1) * this.size);
    this.canvases.forEach((canvas, axis) => this.drawPlane(canvas, axis));
    this.describe();
  }

  classOf(code) {
    return code % this.data.classStep > this.rung ? Math.floor(code / this.data.classStep) : 0;
  }

  shade(kind, value) {
    const shades = kind === DEACTIVATED ? this.data.cool : this.data.warm;
    return shades[Math.min(Math.floor((Math.abs(value) / this.map.top) * shades.length), shades.length - 1)];
  }

  colourOf(place, grey, diagonal) {
    const { tint, hatching } = this.data;
    const kind = place < 0 ? 0 : this.classOf(this.codes[place]);
    if (kind === ACTIVATED || kind === DEACTIVATED) {
      return this.shade(kind, this.map.values[place] / 10 ** this.map.digits);
    }
    if (kind !== NEGLIGIBLE || !this.isTinted) return [grey, grey, grey];
    return tint.map((share) => grey + hatching[diagonal % hatching.length] * (share - grey));
  }

  drawPlane(canvas, axis) {
    const { shape, zoom } = this.data;
    const [across, up] = PLANES[axis];
    const fineShape = shape.map((length, side) => length * zoom[side]);
    const image = new ImageData(fineShape[across], fineShape[up]);
    const voxel = [...this.voxel];
    const fine = voxel.map((index, side) => index * zoom[side]);
    for (let row = 0, pixel = 0; row < image.height; row++) {
      for (let column = 0; column < image.width; column++, pixel += 4) {
        fine[across] = column;
        fine[up] = image.height - 1 - row;
        voxel[across] = Math.floor(fine[across] / zoom[across]);
        voxel[up] = Math.floor(fine[up] / zoom[up]);
        const [place, grey] = [this.places[offsetOf(voxel, shape)], this.anatomy[offsetOf(fine, fineShape)]];
        image.data.set(this.colourOf(place, grey, row + column), pixel);
        image.data[pixel + 3] = 255;
      }
    }
    const small = new OffscreenCanvas(image.width, image.height);
    small.getContext("2d").putImageData(image, 0, 0);
    const context = canvas.getContext("2d");
    context.imageSmoothingEnabled = false;
    context.drawImage(small, 0, 0, canvas.width, canvas.height);

    // The crosshair leaves its own voxel clear.
    const [width, height] = [canvas.width / shape[across], canvas.height / shape[up]];
    const [x, y] = [(this.voxel[across] + 0.5) * width, canvas.height - (this.voxel[up] + 0.5) * height];
    context.fillStyle = "#ffffffc0";
    context.fillRect(0, y - 1, x - width, 2);
    context.fillRect(x + width, y - 1, canvas.width, 2);
    context.fillRect(x - 1, 0, 2, y - height);
    context.fillRect(x - 1, y + height, 2, canvas.height);
  }

  drawKey() {
    const { top, test } = this.map;
    const canvas = this.root.querySelector(".key canvas");
    const context = canvas.getContext("2d");
    const low = test === "F" ? 0 : -top;
    for (let column = 0; column < canvas.width; column++) {
      const value = low + ((top - low) * column) / canvas.width;
      context.fillStyle = `rgb(${this.shade(value < 0 ? DEACTIVATED : ACTIVATED, value)})`;
      context.fillRect(column, 0, 1, canvas.height);
    }
    const unit = test === "F" ? "" : this.data.unit;
    this.part("low").value = low + unit;
    this.part("high").value = top + unit;
  }

  describe() {
    const { map, data, place } = this;
    this.position.forEach((mm, axis) => {
      this.coordinates[axis].value = Number(mm.toFixed(1));
    });
    this.part("chosen").value = map.probabilities[this.rung];
    this.part("region").value = place < 0 ? "" : data.names[this.regions[place]];
    const isOutside = place < 0 || this.codes[place] === data.outside;
    this.part("value").value = isOutside ? "Outside the analysis." : this.valueAt(place);
    this.part("sureness").value = isOutside ? "" : this.surenessAt(place);

    const counts = [0, 0, 0, 0];
    for (const code of this.codes) counts[this.classOf(code)]++;
    const [, activated, deactivated, negligible] = counts.map((count) => count.toLocaleString("en"));
    this.part("counts").value = map.test === "F"
      ? `${activated} ${this.noun} with some effect.`
      : `${activated} activated, ${deactivated} deactivated and ${negligible} negligible ${this.noun}.`;
    this.part("changed").hidden = this.threshold === map.threshold && this.rung === map.rung;
  }

  valueAt(place) {
    const { values, errors, digits, test } = this.map;
    const text = (whole) => (whole / 10 ** digits).toFixed(Math.max(digits, 0));
    if (test === "F") return `Log Bayes factor ${text(values[place])}.`;
    return `Effect ${text(values[place])}${this.data.unit}, sd ${text(errors[place])}.`;
  }

  surenessAt(place) {
    const { probabilities, thresholds, test } = this.map;
    const code = this.codes[place];
    const size = thresholds[this.threshold] + this.data.unit;
    const verdicts = test === "F" ? ["Undecided", "Present"] : ["Undecided", "Activated", "Deactivated", "Negligible"];
    const claims = test === "F" ? ["some effect"] : [`effect > ${size}`, `effect < −${size}`, `|effect| < ${size}`];
    const verdict = verdicts[this.classOf(code)];
    if (!code) return `${verdict}.`;
    const passed = probabilities[(code % this.data.classStep) - 1];
    return `${verdict}: P(${claims[Math.floor(code / this.data.classStep) - 1]}) > ${passed}.`;
  }
}

// One picture of the meshes, in which each pixel knows its place.
class CortexViewer extends Viewer {
  noun = "places";

  async unpackPlaces() {
    this.places = await unpack(this.data.places, Int32Array);
    this.positions = await unpack(this.data.positions, Float32Array);
    this.size = this.positions.length / 3;
  }

  get place() {
    return this.chosen;
  }

  get position() {
    return [...this.positions.subarray(3 * this.chosen, 3 * this.chosen + 3)];
  }

  listenToCanvases() {
    const [canvas] = this.canvases;
    [canvas.width, canvas.height] = this.data.picture;
    canvas.onpointerdown = canvas.onpointermove = (event) => {
      if (event.buttons !== 1) return;
      const column = Math.floor((event.offsetX / canvas.clientWidth) * canvas.width);
      const row = Math.floor((event.offsetY / canvas.clientHeight) * canvas.height);
      const place = this.places[row * canvas.width + column];
      if (place >= 0) this.moveTo(place);
    };
  }

  squaredDistance(place, [x, y, z]) {
    const { positions } = this;
    return (positions[3 * place] - x) ** 2 + (positions[3 * place + 1] - y) ** 2 + (positions[3 * place + 2] - z) ** 2;
  }

  goTo(millimetres) {
    let nearest = 0;
    for (let place = 1; place < this.size; place++) {
      if (this.squaredDistance(place, millimetres) < this.squaredDistance(nearest, millimetres)) nearest = place;
    }
    this.moveTo(nearest);
  }

  moveTo(place) {
    this.chosen = place;
    this.draw();
  }

  drawPlane(canvas) {
    const { width, height } = canvas;
    const { position } = this;
    const image = new ImageData(width, height);
    // A place that no view shows is marked at the nearest one that is shown.
    let [marked, least] = [0, Infinity];
    this.places.forEach((place, pixel) => {
      image.data.set(this.colourOf(place, this.anatomy[pixel], (pixel % width) + Math.floor(pixel / width)), 4 * pixel);
      image.data[4 * pixel + 3] = 255;
      const distance = place < 0 ? Infinity : this.squaredDistance(place, position);
      if (distance < least) [marked, least] = [pixel, distance];
    });
    const context = canvas.getContext("2d");
    context.putImageData(image, 0, 0);
    context.fillStyle = context.strokeStyle = "#fff";
    context.font = "11px sans-serif";
    for (const [x, y, caption] of this.data.captions) context.fillText(caption, x, y);
    context.lineWidth = 2;
    context.beginPath();
    context.arc(marked % width, marked / width, 7, 0, 2 * Math.PI);
    context.stroke();
  }
}

document.querySelectorAll(".viewer").forEach((root) => Viewer.open(root));
