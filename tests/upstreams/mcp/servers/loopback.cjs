// Preloaded into Node servers that would otherwise listen on every interface.
const { Server } = require("node:net");
const listen = Server.prototype._listen2;
Server.prototype._listen2 = function (address, port, family, ...rest) {
  return address ? listen.call(this, address, port, family, ...rest) : listen.call(this, "127.0.0.1", port, 4, ...rest);
};
