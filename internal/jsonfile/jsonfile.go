// Package jsonfile reads and writes the launcher's own records. A reader never sees half of one.
package jsonfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Read fills value from the file at path.
func Read(path string, value any) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(content, value); err != nil {
		return fmt.Errorf("cannot read %s: %w", path, err)
	}
	return nil
}

// Write replaces the file at path, and waits until it is on disk.
func Write(path string, value any) error { return write(path, value, (*os.File).Sync) }

// WriteUnsynced is Write for the start of a run, which cannot wait for the disk. Only a power cut tells them apart.
func WriteUnsynced(path string, value any) error {
	return write(path, value, func(*os.File) error { return nil })
}

func write(path string, value any, sync func(*os.File) error) error {
	content, err := json.MarshalIndent(value, "", " ")
	if err != nil {
		return err
	}
	staged, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path))
	if err != nil {
		return err
	}
	_, err = staged.Write(append(content, '\n'))
	if err = errors.Join(err, sync(staged), staged.Close()); err == nil {
		err = os.Rename(staged.Name(), path)
	}
	if err != nil {
		_ = os.Remove(staged.Name())
	}
	return err
}
