// Package guest is the first process in the container. It checks that the sandbox
// arrived as planned, runs the command, and ends everything when its stream ends.
package guest
