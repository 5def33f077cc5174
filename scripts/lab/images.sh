# shellcheck shell=bash
# Builds the layers that the tests serve from a loopback registry, in place of the node images.

# debian_layer NAME PACKAGES
debian_layer() {
	local tar=$LAB/layers/$1.tar.gz
	[ -e "$tar" ] && return
	have mmdebstrap || from_distribution mmdebstrap || return
	say "building the $1 layer"
	mmdebstrap --quiet --variant=minbase --include="$2" bookworm - | gzip >"$tar.part" && mv "$tar.part" "$tar"
}

node_layer() {
	local tar=$LAB/layers/node.tar.gz
	[ -e "$tar" ] && return
	from_conda layer/opt/node nodejs=24 || return
	tar -C "$LAB/layer" --owner=0 --group=0 -czf "$tar.part" opt && mv "$tar.part" "$tar"
}

need_layers() {
	mkdir -p "$LAB/layers"
	debian_layer base ca-certificates,git,curl,procps && node_layer
}

# About 1 GB unpacked with Node, like node:24-bookworm.
need_big_layer() {
	debian_layer big ca-certificates,git,curl,wget,procps,build-essential,python3,python3-venv,python3-pip,jq,ripgrep,openssh-client,libssl-dev,libxml2-dev,imagemagick,libpq-dev,subversion,mercurial,autoconf,automake,libtool
}
