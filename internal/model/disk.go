package model

// A Disk is the file system on which a server or a node keeps its files. All is in bytes.
type Disk struct {
	Path       string
	Size, Free int64
	// Below Reserve of Free it is Full, and takes no new work.
	Reserve int64
	Full    bool
}

// DiskUsage is a disk with what Berth keeps there.
type DiskUsage struct {
	Disk
	Uses []DiskUse
}

// A DiskUse is the room that one kind of data takes.
type DiskUse struct {
	Kind  DataKind
	Bytes int64
	// Remote data is not on the disk, but in a store that servers share.
	Remote bool
}

// A DataKind is a kind of data that takes room. The names are public.
type DataKind string

// What a server keeps, what a node does, and what both do.
const (
	DataDatabase DataKind = "database"
	DataLogs     DataKind = "logs"
	DataOutputs  DataKind = "outputs"
	DataUploads  DataKind = "uploads"
	DataImports  DataKind = "imports"

	DataImages    DataKind = "images"
	DataDownloads DataKind = "downloads"
	DataVolumes   DataKind = "volumes"
	DataJobs      DataKind = "jobs"

	DataBallast DataKind = "ballast"
)
