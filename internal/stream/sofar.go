package stream

// SoFar sums up the events that have been written. It is for the goroutine that writes.
func (d *Decoder) SoFar() Summary { return d.summary }
