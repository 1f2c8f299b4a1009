// A player's files: saves, pictures and videos to start from, and downloads.

/** @import {Start, World} from "./messages.js" */

const JPEG_QUALITY = 0.95;
const FAR_SECONDS = 1e9;
const MAX_SAVE_BYTES = 8 * 2 ** 20;

/**
 * Throws an error that says, in lower case, what is wrong with the file.
 * @param {File} file
 * @param {World} world
 * @param {(share: number) => void} progress
 * @returns {Promise<Pick<Start, "save" | "images">>}
 */
export async function readStart(file, world, progress) {
  if (!file.size) throw new Error("it is empty");
  const [kind] = file.type.split("/"), isMedia = kind === "image" || kind === "video";
  if (isMedia && !world.start_images) throw new Error("this world cannot start from pictures");
  const url = URL.createObjectURL(file);
  try {
    if (kind === "video") return { images: await lastFrames(url, world, progress) };
    // A browser may decode a picture whose type it does not know by name.
    const image = Object.assign(new Image(), { src: url });
    if (world.start_images && (await image.decode().then(() => true, () => false))) {
      return { images: [await snapshot(image, image.naturalWidth, image.naturalHeight, world, "image/png")] };
    }
  } finally {
    URL.revokeObjectURL(url);
  }
  if (isMedia) throw new Error("this browser cannot show that picture");
  if (file.size > MAX_SAVE_BYTES) throw new Error("it is too large to be a save");
  return { save: new Uint8Array(await file.arrayBuffer()) };
}

/**
 * @param {Blob} blob
 * @param {string} name
 */
export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * As many last frames as the world takes, oldest first, at its rate.
 * @param {string} url
 * @param {World} world
 * @param {(share: number) => void} progress
 */
async function lastFrames(url, world, progress) {
  const video = Object.assign(document.createElement("video"), { muted: true, preload: "auto", src: url });
  const until = (/** @type {string} */ event) => new Promise((resolve, reject) => {
    video.addEventListener(event, resolve, { once: true });
    video.onerror = () => reject(new Error("this browser cannot play that video"));
  });
  const seek = (/** @type {number} */ time) => ((video.currentTime = time), until("seeked"));
  await until("loadeddata");
  if (!video.videoWidth) throw new Error("it has no picture that this browser can show");
  await seek(FAR_SECONDS); // a recorded clip does not state its length
  const end = video.currentTime, images = [];
  const count = Math.max(1, Math.min(world.start_images, Math.round(end * world.fps)));
  for (let left = count; left > 0; left--) {
    progress(images.length / count);
    await seek(Math.max(0, end - (left - 0.5) / world.fps));
    images.push(await snapshot(video, video.videoWidth, video.videoHeight, world, "image/jpeg"));
  }
  return images;
}

/**
 * On white, at the size of the world's frames, and cropped to the shape at which they are shown.
 * @param {CanvasImageSource} source
 * @param {number} wide
 * @param {number} high
 * @param {World} world
 * @param {string} type
 */
async function snapshot(source, wide, high, { width, height, aspect }, type) {
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(width, height).getContext("2d"));
  // One of the world's own frames stays as it is, and so does a drawing that has no size.
  const shape = (wide === width && high === height) || !(wide && high) ? aspect : wide / high;
  const across = width * Math.max(1, shape / aspect), down = height * Math.max(1, aspect / shape);
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" }).fillRect(0, 0, width, height);
  context.drawImage(source, (width - across) / 2, (height - down) / 2, across, down);
  const blob = await context.canvas.convertToBlob({ type, quality: JPEG_QUALITY });
  return new Uint8Array(await blob.arrayBuffer());
}
