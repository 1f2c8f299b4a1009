"""The web page, and a relay between WebSockets and the gRPC service. Imports no torch."""
