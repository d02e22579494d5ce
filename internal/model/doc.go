// Package model holds Berth's plain types and their state machines. It does no
// I/O and imports nothing else of Berth's.
//
// The JSON form of these types is what the store and the node's journal keep,
// so a field may be added but never renamed or given a new meaning.
package model
