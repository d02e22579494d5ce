package model

import "time"

// A Token is the record of a bearer credential, which is not itself kept.
type Token struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	// Hash is the SHA-256 of the credential's secret part.
	Hash []byte `json:"hash"`
	Role Role   `json:"role"`
	// Namespace is empty for an admin of the whole platform.
	Namespace string    `json:"namespace,omitempty"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
}

// Allows reports whether the token has at least this role in the namespace.
func (t Token) Allows(role Role, namespace string) bool {
	rank := map[Role]int{RoleViewer: 1, RoleEditor: 2, RoleAdmin: 3}
	return rank[t.Role] >= max(rank[role], 1) && (t.Namespace == namespace || t.Namespace == "" && t.Role == RoleAdmin)
}
