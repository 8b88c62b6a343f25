const words = (text: string): string[] => text.toLowerCase().trim().split(/\s+/);

/** Other names that some release or distribution has for a keyword. */
export const ALIASES: ReadonlyMap<string, string> = new Map([
  ["challengeresponseauthentication", "kbdinteractiveauthentication"],
  ["skeyauthentication", "kbdinteractiveauthentication"],
  ["tisauthentication", "kbdinteractiveauthentication"],
  ["dsaauthentication", "pubkeyauthentication"],
  ["identityfile2", "identityfile"],
  ["pubkeyacceptedkeytypes", "pubkeyacceptedalgorithms"],
  ["rsaminsize", "requiredrsasize"],
  ["smartcarddevice", "pkcs11provider"],
]);

/** Followed, or refused where they apply. */
const HEEDED = words(`
  Host Match Include Tag IgnoreUnknown RefuseConnection HostName Port User ProxyJump ProxyCommand ProxyUseFdpass
  AddressFamily BindAddress BindInterface ConnectTimeout ServerAliveInterval ServerAliveCountMax CanonicalizeHostname
  CanonicalDomains CanonicalizeMaxDots CanonicalizeFallbackLocal CanonicalizePermittedCNAMEs IdentityFile
  IdentitiesOnly IdentityAgent CertificateFile PKCS11Provider PubkeyAuthentication PasswordAuthentication
  KbdInteractiveAuthentication PreferredAuthentications PubkeyAcceptedAlgorithms UserKnownHostsFile
  GlobalKnownHostsFile StrictHostKeyChecking HostKeyAlias HashKnownHosts RevokedHostKeys KnownHostsCommand CheckHostIP
  RequiredRSASize Ciphers MACs KexAlgorithms HostKeyAlgorithms RekeyLimit`);

/** These can only let `ssh` trust more hosts, or log in in more ways. Going without them is the stricter choice. */
const WIDENING = words(`
  VerifyHostKeyDNS UpdateHostKeys NoHostAuthenticationForLocalhost CASignatureAlgorithms SecurityKeyProvider
  HostbasedAuthentication HostbasedAcceptedAlgorithms HostbasedKeyTypes EnableSSHKeysign KbdInteractiveDevices
  GSSAPIAuthentication GSSAPIDelegateCredentials GSSAPIKeyExchange GSSAPIKexAlgorithms GSSAPIClientIdentity
  GSSAPIServerIdentity GSSAPIRenewalForcesRekey GSSAPITrustDNS`);

/** Terminals, prompts, forwards, shared connections, logs and tuning. */
const UNUSED = words(`
  AddKeysToAgent BatchMode ChannelTimeout ClearAllForwardings Compression ConnectionAttempts ControlMaster ControlPath
  ControlPersist DynamicForward EnableEscapeCommandline EscapeChar ExitOnForwardFailure FingerprintHash
  ForkAfterAuthentication ForwardAgent ForwardX11 ForwardX11Timeout ForwardX11Trusted GatewayPorts IPQoS LocalCommand
  LocalForward LogLevel LogVerbose NumberOfPasswordPrompts ObscureKeystrokeTiming PermitLocalCommand PermitRemoteOpen
  RemoteCommand RemoteForward RequestTTY SendEnv SessionType SetEnv StdinNull StreamLocalBindMask StreamLocalBindUnlink
  SyslogFacility TCPKeepAlive Tunnel TunnelDevice VersionAddendum VisualHostKey WarnWeakCrypto XAuthLocation
  UseKeychain AppleMultipath ProtocolKeepAlives SetupTimeOut`);

/** Retired, and still let through by `ssh`. */
const RETIRED = words(`
  Protocol Cipher CompressionLevel KeepAlive FallBackToRsh UseRsh UseRoaming UsePrivilegedPort UseBlacklistedKeys
  GlobalKnownHostsFile2 UserKnownHostsFile2 RhostsAuthentication RhostsRSAAuthentication RSAAuthentication
  AFSTokenPassing KerberosAuthentication KerberosTGTPassing`);

/** Every keyword of OpenSSH 10, in lower case. Any other may be a misspelt security setting, or a new one. */
export const KEYWORDS: ReadonlySet<string> = new Set([...HEEDED, ...WIDENING, ...UNUSED, ...RETIRED]);
