// Protocol Buffers for the few field types that world.proto uses, driven by /schema.json.

/**
 * @typedef {{name: string, number: number, type: string, repeated: boolean, optional: boolean}} Field
 * @typedef {{messages: Record<string, Field[]>, enums: Record<string, number>}} Schema
 */

const VARINT = 0, FIXED64 = 1, SIZED = 2, FIXED32 = 5;
const VARINT_TYPES = ["bool", "enum", "uint32", "uint64"];
/** @type {Record<string, unknown>} */
const DEFAULTS = { bool: false, string: "", bytes: new Uint8Array() };

/** @param {Field} field A map travels as a list of entries. */
const isMap = ({ repeated, type }) => repeated && type.endsWith("Entry");

/** @param {number | bigint | boolean} number */
function varint(number) {
  const bytes = [];
  let rest = BigInt.asUintN(64, BigInt(number));
  for (; rest > 127n; rest >>= 7n) bytes.push(Number(rest & 127n) | 128);
  return Uint8Array.of(...bytes, Number(rest));
}

/**
 * @param {Schema} schema
 * @param {string} type
 * @param {Record<string, any>} message
 * @returns {Uint8Array<ArrayBuffer>}
 */
export function encode(schema, type, message) {
  const parts = schema.messages[type].flatMap((field) => {
    const value = message[field.name];
    const values = value == null ? [] : field.repeated ? value : [value];
    return values.flatMap((/** @type {any} */ each) => encodeField(schema, field, each));
  });
  return join(parts);
}

/** @param {Uint8Array[]} parts */
export function join(parts) {
  const joined = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  parts.reduce((offset, part) => (joined.set(part, offset), offset + part.length), 0);
  return joined;
}

/**
 * @param {Schema} schema
 * @param {Field} field
 * @param {any} value
 */
function encodeField(schema, { number, type }, value) {
  const tag = (/** @type {number} */ wireType) => varint(number * 8 + wireType);
  if (VARINT_TYPES.includes(type)) return [tag(VARINT), varint(value)];
  if (type === "float") return [tag(FIXED32), new Uint8Array(Float32Array.of(value).buffer)];
  const bytes =
    type === "bytes" ? value
    : type === "string" ? new TextEncoder().encode(value)
    : encode(schema, type, value);
  return bytesField(number, bytes);
}

/**
 * @param {number} number
 * @param {Uint8Array} bytes
 */
export const bytesField = (number, bytes) => [varint(number * 8 + SIZED), varint(bytes.length), bytes];

/**
 * Integers are numbers, or bigints where a number would not hold them. Maps are objects.
 * Unknown fields are skipped.
 * @param {Schema} schema
 * @param {string} type
 * @param {Uint8Array} bytes
 * @returns {any}
 */
export function decode(schema, type, bytes) {
  const fields = schema.messages[type];
  /** @type {Record<string, any>} */
  const message = {};
  for (const { name, type, repeated, optional } of fields) {
    if (repeated || !optional) message[name] = repeated ? [] : (DEFAULTS[type] ?? 0);
  }
  let at = 0;
  const readVarint = () => {
    let value = 0n;
    for (let shift = 0n, more = true; more; shift += 7n) {
      value |= BigInt(bytes[at] & 127) << shift;
      more = bytes[at++] > 127;
    }
    return value <= Number.MAX_SAFE_INTEGER ? Number(value) : value;
  };
  const read = (/** @type {number} */ size) => bytes.subarray(at, (at += size));
  while (at < bytes.length) {
    const tag = Number(readVarint());
    const wireType = tag & 7;
    const raw =
      wireType === VARINT ? readVarint()
      : read(wireType === SIZED ? Number(readVarint()) : wireType === FIXED64 ? 8 : 4);
    const field = fields.find(({ number }) => number === tag >> 3);
    if (!field) continue;
    const value = decodeValue(schema, field.type, raw);
    if (field.repeated) message[field.name].push(value);
    else message[field.name] = value;
  }
  for (const { name } of fields.filter(isMap)) {
    message[name] = Object.fromEntries(message[name].map((/** @type {any} */ { key, value }) => [key, value]));
  }
  return message;
}

/**
 * @param {Schema} schema
 * @param {string} type
 * @param {number | bigint | Uint8Array} raw
 */
function decodeValue(schema, type, raw) {
  if (!(raw instanceof Uint8Array)) return type === "bool" ? Boolean(raw) : raw;
  if (type === "bytes") return raw;
  if (type === "string") return new TextDecoder().decode(raw);
  if (type === "float") return new Float32Array(raw.slice().buffer)[0];
  if (type === "double") return new Float64Array(raw.slice().buffer)[0];
  return decode(schema, type, raw);
}
