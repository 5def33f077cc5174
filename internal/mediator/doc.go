// Package mediator makes the sandbox's connections for it. A seccomp filter stops each call that names an
// address, and the guest acts on its own copy of that address and of the socket. A program therefore needs no
// proxy setting, and where there is no network namespace the filter is the fence.
//
// Another thread can change a call's memory and descriptors once they have been read. A call is only ever
// allowed to continue if it is harmless whatever they hold.
package mediator
