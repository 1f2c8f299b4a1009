// Falls to the ground in real time, knowing only world.proto. Usage: node play.js PROTO [HOST:PORT]
import { credentials, loadPackageDefinition } from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const [proto, address = "localhost:50051"] = process.argv.slice(2);
const { WorldService } = loadPackageDefinition(loadSync(proto, { longs: Number })).worldserve.v1;
const call = new WorldService(address, credentials.createInsecure()).Play();

call.write({ open: { mode: "MODE_REALTIME", credit: 1, start: { seed: 7 } } });
call.on("data", ({ opened, frame }) => {
  if (opened) console.log(`playing ${opened.world.title}`);
  if (frame?.ended) console.log(`survived ${frame.index} frames; the last is ${frame.data.length} bytes`);
  if (frame) frame.ended ? call.end() : call.write({ credit: 1 });
});
