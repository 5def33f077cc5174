package main

// jobCommands serve the jobs that an agent submits.
type jobCommands struct{}
