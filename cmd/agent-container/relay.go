package main

// relayCommands serve --relay.
type relayCommands struct{}
