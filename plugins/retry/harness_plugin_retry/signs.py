"""The vocabulary of errors, as patterns over lower-case text. Codes and class names are split into words first."""


def _any(*patterns: str) -> str:
    return "|".join(patterns)


PROGRAM_FAULTS = {
    *("KeyError", "IndexError", "AttributeError", "TypeError", "NameError", "SyntaxError", "AssertionError"),
    *("ZeroDivisionError", "ImportError", "ModuleNotFoundError", "NotImplementedError", "RecursionError"),
    *("JSONDecodeError", "UnicodeDecodeError", "UnicodeEncodeError", "TOMLDecodeError", "OverflowError"),
    *("FileNotFoundError", "FileExistsError", "PermissionError", "IsADirectoryError", "NotADirectoryError"),
}

OVERFLOW = _any(
    r"context.{0,12}(length|window|size|limit).{0,40}(exceed|too (long|small)|overflow|reached)",
    r"(exceed|larger than|longer than|greater than|beyond).{0,60}context",
    r"max(imum)?.{0,12}(context|prompt|input) (length|size|window)|max(imum)?[ _]model[ _]len",
    r"(prompt|input|conversation|messages?)( length)?( is| are| was)? too (long|large)|too many (input |total )?tokens",
    r"(input|prompt).{0,20}tokens?.{0,60}exceed|exceed.{0,30}(model.{0,3} |max )token limit|range of input length",
    r"reduce the length of the (input )?messages|too large for model|prompt exceeds max|tokens.{0,30}must be <=",
    r"(上下文|输入|提示词?|prompt|tokens?).{0,12}(超长|过长|太长|超过|超出|超限)",
    r"(超过|超出).{0,12}(上下文|最大长度|长度限制)",
)

RATE_WINDOW = _any(r"per ?(min|second)|\b[rt]p[ms]\b|(retry|try again) (in|after) \d|retry ?delay|每分钟|每秒")
QUOTA = _any(r"insufficient quota|quota.{0,20}(exceed|exhaust)|exceed.{0,24}quota|配额")
# These word a moment's throttling as an exhausted quota.
QUOTA_MEANS_THROTTLING = {"dashscope", "gemini", "google", "vertex", "azure", "bedrock"}
SPENT = _any(
    r"insufficient.{0,10}(balance|credit|fund)|(credit|balance).{0,12}(too low|exhausted|depleted|not enough)",
    r"out of credit|more credits|payment required|arrear|overdue|good standing|billing (error|hard|not active)",
    r"(spend(ing)?|usage|monthly|daily) (limit|cap|quota)|per.?day|\b[rt]pd\b",
    r"limit: 0\b|free.{0,12}(tier|quota).{0,30}exhaust",
    r"account.{0,40}(suspended|deactivated|disabled)|余额不足|欠费|充值",
    r"额度.{0,4}(不足|用尽|用完|耗尽)|(今日|当日|每日).{0,12}(上限|限额)",
)
# One request is over the account's limit for a minute, so only a shorter one can pass.
OVER_MINUTE_LIMIT = r"(?s)request too large.{0,300}(tokens per min|\btpm\b).{0,20}limit:? [1-9]"
NEVER_FITS = r"request too large"
THROTTLED = _any(r"throttl|rate.?limit|too many (requests|connections|clients)|slow ?down|限流|频繁|频率|并发")

QUOTED_STATUS = _any(
    r"(?:\bhttp(?:/[\d.]+)?(?: error| status)?|\bstatus(?:[ _]?code)?|\berror(?: code)?|状态码|错误码)"
    r"[\s:：=('\"]{1,3}([45]\d\d)\b",
    r"(?:^|[\s'\"(])([45]\d\d):? (?:client error|server error|bad gateway|bad request|service unav|too many|not found"
    r"|internal server|gateway time|forbidden|unauthorized|request time)",
)

# Providers, the numbered codes that pass, and all the numbered codes.
NUMBERED = (
    (("zhipu", "bigmodel"), r"1120|1230|1234|130[235]|1312", r"1[0-3]\d\d"),
    (("mysql", "pymysql", "mariadb"), r"1040|1053|1205|1213|200[236]|2013", r"[12]\d{3}"),
)
SQLSTATE = r"(?:[0-5][0-9A-Z]|F0|HV|P0|XX)[0-9A-Z]\d\d"
TRANSIENT_SQLSTATE = r"08\w+|40\w+|53[023]00|55P03|55006|57P0[1235]|57014"

TRANSIENT_NAME = _any(
    r"timeout|timed out|deadline|connect|network|broken pipe|remote protocol|incomplete read|chunked encoding",
    r"(read|write|payload|proxy) error|rate limit|throttl|overload|unavailable|busy|locked|deadlock|lock not available",
    r"serialization failure|admin shutdown|internal( server)?( error)?$|server error|resource exhausted|too many",
    r"blocking io|interrupted error|slow down|try again|^aborted$|^e(conn|again|timedout|pipe|ai again|\w+unreach)",
)
MISNAMED = r"certificate|invalid|blocked"
PERMANENT_NAME = _any(
    r"not found|no such|undefined|invalid|unsupported|permission|denied|forbidden|unauth|authentic|bad request",
    r"validation|integrity|violation|constraint|programming|syntax|data error|decode|parse|certificate|missing schema",
    r"readonly|corrupt|sqlite (full|notadb|cantopen)|too many redirects|unimplemented",
    r"precondition|already exists|content (filter|policy)",
)

# Whatever else is said, these do not pass with time.
LASTING = _any(
    r"certificate.{0,8}verif|self.signed|certificate has expired",
    r"wrong.version.number|authentication failed|access denied",
    r"(database|role|user|model) \S+ (does not exist|not found)|no pg_hba|requires more system memory|does not support",
    r"(invalid|incorrect|wrong).{0,8}(api.?key|password|token\b)|no space left",
    r"read-only file system|name or service not known",
)
# A message that names a column, key or option can quote any word.
ABOUT_DATA = _any(
    r"no such (column|table|file|key|function|option)|(unknown|unexpected|missing|invalid|unrecognized) .{0,24}"
    r"(column|key|field|argument|parameter|option|value|literal)|syntax error",
    r"line \d+ column \d+|must be|has no attribute",
    r"(column|relation|table) \S+ does not exist|参数.{0,12}(错误|无效|非法|有误)",
)
TRANSIENT_TEXT = _any(
    THROTTLED,
    r"timed? ?out|deadline exceeded|temporar|try again|retry later|please retry",
    r"overload|unavailable|\bbusy\b|at capacity",
    r"connection.{0,24}(refused|reset|closed|aborted|lost|error|failed|terminat)|(failed|unable|not) (to )?connect",
    r"(closed|lost|terminating).{0,8}connection|disconnect|unreachable",
    r"broken pipe|network error|socket hang up|gone away",
    r"is locked|deadlock|could not serialize|starting up|shutting down",
    r"is loading|loading model|internal (server )?error",
    r"bad gateway|unexpected eof|econn(reset|refused)|etimedout|high (demand|load|traffic)",
    r"超时|稍后|稍候|繁忙|过载|重试|暂时|暂不可用|服务不可用|负载|访问量过大",
    r"网络.{0,2}(错误|异常|中断)|连接.{0,6}(失败|重置|拒绝|中断|断开)"
    r"|积极拒绝|强迫关闭|内部错误|死锁",
)
PERMANENT_TEXT = _any(
    r"not found|no such|does not exist|invalid|not valid|incorrect|unauthori[sz]ed",
    r"forbidden|denied|not (permitted|allowed)",
    r"unsupported|not supported|malformed|already exists|duplicate key|violates|constraint failed|required|expired",
    r"content.{0,12}(policy|filter)|inappropriate|could not convert",
    r"cannot parse|out of range|value error|unable to open",
    r"不存在|找不到|未找到|无效|非法|不合法|无权|权限|拒绝访问|(验证|认证|鉴权)失败",
    r"不支持|格式错误|已存在|过期|敏感|不安全|违规|缺少|不能为空",
)
