package jobspec

// The bounds of an op's disk limit. The least leaves a file system room for its
// own records, and the most is what a file on ext4 can hold.
const (
	MinDisk = 16 << 20
	MaxDisk = 15 << 40
)

func (d *decoder) disk(n *node) int64 {
	text, ok := d.sizeText(n, "M")
	if !ok {
		return 0
	}
	size, err := ParseSize(text)
	if err != nil || size < MinDisk || size > MaxDisk {
		d.errorf(n, `must be from %dM to %dT, as a size with a unit such as "10G" or as a number of MiB`, MinDisk>>20, MaxDisk>>40)
		return 0
	}
	return size
}

// parsedTexts returns a list of strings that have a syntax of their own.
func parsedTexts[T any](d *decoder, n *node, parse func(string) (T, error)) []T {
	var all []T
	for _, item := range d.list(n) {
		if !d.expect(item, kindString) {
			continue
		}
		if value, err := parse(item.text); err != nil {
			d.errorf(item, "%v", err)
		} else {
			all = append(all, value)
		}
	}
	return all
}
