package kafka

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/IBM/sarama"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// defaultTokenLifetime applies if the token endpoint states none.
const defaultTokenLifetime = time.Minute

// tokenProvider supplies OAUTHBEARER tokens, each reused until shortly before it expires.
type tokenProvider struct {
	source     oauth2.TokenSource
	extensions map[string]string
}

func (c Cluster) newTokenProvider() (tokenProvider, error) {
	if u, err := url.Parse(c.TokenURL); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" || c.User == "" {
		return tokenProvider{}, errors.New("oauthbearer requires an http(s) URL in --kafka-token-url, and the client id in --kafka-user")
	}
	endpoint := tokenEndpoint{&clientcredentials.Config{ClientID: c.User, ClientSecret: c.Password, TokenURL: c.TokenURL, Scopes: c.Scopes}}
	return tokenProvider{oauth2.ReuseTokenSource(nil, endpoint), c.Extensions}, nil
}

func (p tokenProvider) Token() (*sarama.AccessToken, error) {
	token, err := p.source.Token()
	if err != nil {
		return nil, err
	}
	return &sarama.AccessToken{Token: token.AccessToken, Extensions: p.extensions}, nil
}

// tokenEndpoint requests a new token with the client credentials grant.
type tokenEndpoint struct{ config *clientcredentials.Config }

func (e tokenEndpoint) Token() (*oauth2.Token, error) {
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	token, err := e.config.Token(ctx)
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok { // its text includes the response body, which may quote the secret
		status := refusal.Response.StatusCode
		err = fmt.Errorf("the token endpoint returned HTTP status %d %.60s", status, refusal.ErrorCode)
		if status == http.StatusBadRequest || status == http.StatusUnauthorized { // the statuses that RFC 6749 gives to a refusal
			err = fmt.Errorf("%w: %w", sarama.ErrSASLAuthenticationFailed, err)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("requesting an OAuth token: %w", err)
	}
	if token.Expiry.IsZero() {
		token.Expiry = time.Now().Add(defaultTokenLifetime)
	}
	return token, nil
}
