// Usage: client.mjs PORT CA_FILE NEWEST_VERSION [IDENTITY_FILE]
import { readFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { connect } from "node:tls";

const [port, ca, maxVersion, identity] = process.argv.slice(2);
const pem = identity && readFileSync(identity);
const options = { host: "127.0.0.1", port, servername: "a.test", ca: readFileSync(ca), maxVersion, cert: pem, key: pem };

for (let round = 0; round < 2; round++) {
  const socket = connect(options, () => socket.write("GET / HTTP/1.0\r\n\r\n"));
  socket.on("session", (session) => (options.session = session));
  console.log(await text(socket));
}
