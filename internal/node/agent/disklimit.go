package agent

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/disk"
	"github.com/berth/berth/internal/node/driver/oci"
)

// bookableDisk leaves a tenth of the directory's file system to images and logs.
func bookableDisk(dir string) (int64, error) {
	var system unix.Statfs_t
	if err := unix.Statfs(dir, &system); err != nil {
		return 0, fmt.Errorf("measure the disk of %s: %w", dir, err)
	}
	size := int64(system.Blocks) * system.Frsize
	return size - size/10, nil
}

// diskLimitFinding words the outcome of a trial of a limited disk.
func diskLimitFinding(failure error) model.Finding {
	f := model.Finding{Subject: "disk limit", Level: model.FindingOK, Detail: "enforced, with ext4 on a loop device"}
	switch {
	case failure == nil:
		return f
	case errors.Is(failure, oci.ErrRootless):
		f.Remedy = "run Berth with sudo"
	case errors.Is(failure, disk.ErrNoMkfs):
		f.Remedy = "sudo apt-get install e2fsprogs" + thenRestart
	case errors.Is(failure, disk.ErrNoLoop):
		f.Remedy = "sudo modprobe loop" + thenRestart
	default:
		f.Level, f.Detail = model.FindingWarning, "ops with a disk limit will fail to start ("+failure.Error()+")"
		f.Remedy = "use Linux 5.8 or later with ext4; inside a container, give it the host's /dev"
		return f
	}
	f.Level, f.Detail = model.FindingWarning, "jobs with a disk limit are refused ("+failure.Error()+")"
	return f
}
