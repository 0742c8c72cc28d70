// Starts the exported page of one graph.
const data = await unpack(document.getElementById("data").textContent);
document.body.prepend(titleLine(document.querySelector("h1"), data));
showOffline(document.getElementById("viewer"), data);
