package main

// liveCommands act on a run while it goes on.
type liveCommands struct{}
