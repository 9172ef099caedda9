// The mask viewer. It computes distances on the whole embedding, as the layers do (Eq. 3.3).
const RADIUS = 24;
const WINDOW_SIZE = 2 * RADIUS + 1;
const KEY_STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const clampIndex = (value, size) => Math.min(size - 1, Math.max(0, value));

function decodeBase64(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

function decodeScene(scene) {
  return {
    ...scene,
    image: decodeBase64(scene.image),
    colors: decodeBase64(scene.colors),
    embedding: new Uint16Array(decodeBase64(scene.embedding).buffer),
  };
}

// Returns the distance between pixel indices a and b. `scale` converts `values` to their units.
function computeDistance(values, channelCount, scale, norm, a, b) {
  let total = 0;
  for (let c = 0; c < channelCount; c++) {
    const difference = scale * (values[a * channelCount + c] - values[b * channelCount + c]);
    total += norm === "L1" ? Math.abs(difference) : difference * difference;
  }
  return norm === "L2" ? Math.sqrt(total) : total;
}

// Fills `canvas` with the scene's region at (left, top). Pixels outside the scene are transparent.
function drawRegion(canvas, scene, left, top, getColor) {
  const imageData = new ImageData(canvas.width, canvas.height);
  for (let y = Math.max(0, top); y < Math.min(scene.height, top + canvas.height); y++) {
    for (let x = Math.max(0, left); x < Math.min(scene.width, left + canvas.width); x++) {
      const offset = 4 * ((y - top) * canvas.width + x - left);
      imageData.data.set(getColor(y * scene.width + x), offset);
      imageData.data[offset + 3] = 255;
    }
  }
  canvas.getContext("2d").putImageData(imageData, 0, 0);
  return imageData;
}

const createColorGetter = (pixels) => (index) => pixels.subarray(3 * index, 3 * index + 3);

function drawOutline(canvas, x, y, radius) {
  const context = canvas.getContext("2d");
  context.strokeStyle = "#ff2846";
  context.strokeRect(x - radius - 0.5, y - radius - 0.5, 2 * radius + 2, 2 * radius + 2);
}

function initializeViewer(viewer) {
  const findElement = (selector) => viewer.querySelector(selector);
  const scenes = JSON.parse(findElement("script").textContent);
  const sceneCanvas = findElement(".scene");
  let scene, background, x, y, isPinned;

  function drawMask(selector, values, scale, norm) {
    const hardness = 2 ** findElement(`${selector} input`).value; // The slider is logarithmic.
    const channelCount = values.length / (scene.width * scene.height);
    findElement(`${selector} output`).value = hardness.toPrecision(3);
    drawRegion(findElement(`${selector} canvas`), scene, x - RADIUS, y - RADIUS, (index) => {
      const center = y * scene.width + x;
      const distance = computeDistance(values, channelCount, scale, norm, center, index);
      return Array(3).fill(255 * Math.exp(-hardness * distance));
    });
  }

  function drawViewer() {
    sceneCanvas.getContext("2d").putImageData(background, 0, 0);
    drawOutline(sceneCanvas, x, y, RADIUS);
    drawOutline(sceneCanvas, x, y, 0);
    for (const name of ["image", "colors"]) {
      const canvas = findElement(`.${name}`);
      drawRegion(canvas, scene, x - RADIUS, y - RADIUS, createColorGetter(scene[name]));
      drawOutline(canvas, RADIUS, RADIUS, 0);
    }
    drawMask(".rgb", scene.image, 1 / 255, "L1");
    drawMask(".learned", scene.embedding, scene.scale, viewer.dataset.norm);
    const suffix = isPinned ? " (pinned)" : "";
    findElement(".position").value = `x ${scene.left + x}, y ${scene.top + y}${suffix}`;
  }

  function selectPixel(column, row) {
    x = clampIndex(Math.floor(column), scene.width);
    y = clampIndex(Math.floor(row), scene.height);
    drawViewer();
  }

  function selectPixelUnderPointer(event) {
    const bounds = sceneCanvas.getBoundingClientRect();
    selectPixel(
      ((event.clientX - bounds.left) / bounds.width) * scene.width,
      ((event.clientY - bounds.top) / bounds.height) * scene.height,
    );
  }

  function loadSelectedScene() {
    scene = decodeScene(scenes[findElement("select").selectedIndex]);
    [sceneCanvas.width, sceneCanvas.height, isPinned] = [scene.width, scene.height, false];
    sceneCanvas.style.setProperty("--aspect", scene.width / scene.height);
    background = drawRegion(sceneCanvas, scene, 0, 0, createColorGetter(scene.image));
    selectPixel(scene.width / 2, scene.height / 2);
  }

  for (const canvas of viewer.querySelectorAll(".patches canvas")) {
    canvas.width = canvas.height = WINDOW_SIZE;
  }
  for (const slider of viewer.querySelectorAll("input")) {
    const exponent = Math.log2(slider.dataset.initial);
    slider.min = Math.min(slider.min, exponent);
    slider.max = Math.max(slider.max, exponent);
    slider.value = exponent;
    slider.addEventListener("input", drawViewer);
  }
  findElement("select").addEventListener("change", loadSelectedScene);
  sceneCanvas.addEventListener("pointermove", (event) => {
    if (!isPinned) selectPixelUnderPointer(event);
  });
  sceneCanvas.addEventListener("pointerdown", (event) => {
    isPinned = !isPinned;
    selectPixelUnderPointer(event);
  });
  sceneCanvas.addEventListener("keydown", (event) => {
    const step = KEY_STEPS[event.key];
    if (!step) return;
    event.preventDefault();
    selectPixel(x + step[0], y + step[1]);
  });
  loadSelectedScene();
}

document.querySelectorAll(".viewer").forEach(initializeViewer);
