// Threads that pass compressed buffers to the main one, and child processes started beside them.
const assert = require("assert");
const { execFileSync } = require("child_process");
const { createHash, randomBytes } = require("crypto");
const fs = require("fs");
const { Worker, isMainThread, parentPort } = require("worker_threads");
const zlib = require("zlib");

const THREADS = 3;
const ROUNDS = 150;
const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");

if (isMainThread) {
  const kept = [];
  const receive = ({ packed, sum }) => {
    const bytes = zlib.inflateSync(packed);
    assert.equal(digest(bytes), sum);
    if (kept.push(bytes) % 50 === 0) {
      assert.equal(digest(execFileSync("cat", { input: bytes })), sum);
    }
    if (kept.length === THREADS * ROUNDS) {
      fs.writeSync(1, "paused\n");
      process.stdin.resume();
    }
  };
  for (let i = 0; i < THREADS; ++i) new Worker(__filename).on("message", receive);
  process.on("exit", () => fs.writeSync(1, `${kept.length}\n`));
} else {
  for (let round = 1; round <= ROUNDS; ++round) {
    const bytes = Buffer.alloc(round * 1000, randomBytes(round));
    zlib.deflate(bytes, (_, packed) => parentPort.postMessage({ packed, sum: digest(bytes) }));
  }
}
