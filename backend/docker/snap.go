package docker

// securityOptions are those of every container. Without a label, SELinux allows the mounts and host files need no relabelling.
func (b *Backend) securityOptions() []string {
	// Under no-new-privileges, AppArmor lets Snap's daemon start no program. The guest then sets that flag itself, before any command.
	if b.daemon.Snap {
		return []string{"label=disable"}
	}
	return []string{"no-new-privileges", "label=disable"}
}
