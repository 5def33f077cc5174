package docker

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/docker/docker/api/types/mount"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/paths"
)

// overlayVolumes turns each overlay into a volume that goes with the container. Such a volume can be mounted only once.
func overlayVolumes(spec backend.Spec) (volumes []mount.Mount, err error) {
	for _, overlay := range spec.Overlays {
		var places []mount.Mount
		for _, m := range spec.Mounts { // parents come first, so the innermost decides
			if paths.Within(overlay.Dir, m.Source) {
				target := filepath.Join(m.Target, paths.Rel(overlay.Dir, m.Source))
				places = slices.DeleteFunc(places, func(place mount.Mount) bool { return place.Target == target })
				places = append(places, mount.Mount{Type: mount.TypeVolume, Target: target, ReadOnly: m.ReadOnly})
			}
		}
		if len(places) != 1 || len(spec.RawArgs) > 0 {
			return nil, fmt.Errorf("Docker cannot mount an overlay on %s under two names, or with raw options", overlay.Dir) //nolint:staticcheck // Docker is a name
		}
		places[0].VolumeOptions = &mount.VolumeOptions{NoCopy: true, DriverConfig: &mount.Driver{
			Name: "local", Options: map[string]string{"type": "overlay", "device": "overlay", "o": overlay.Options()},
		}}
		volumes = append(volumes, places[0])
	}
	return volumes, nil
}
