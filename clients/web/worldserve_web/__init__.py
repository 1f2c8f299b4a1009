"""The browser client, as package data under `page/`."""
