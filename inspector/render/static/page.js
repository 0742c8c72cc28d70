// Starts the exported page of one graph.
showOffline(document.getElementById("viewer"), await unpack(document.getElementById("data").textContent));
